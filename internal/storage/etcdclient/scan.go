package etcdclient

import (
	"context"
	"iter"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
)

const (
	// ValuesPage bounds a page of the largest objects to what a small machine can hold.
	ValuesPage = 250
	valuesPart = ValuesPage/4 + 1
	// PageTimeout gives up on a member of etcd that hangs.
	PageTimeout = 30 * time.Second
)

// Scan reads every key with a prefix, at one revision.
type Scan struct {
	Prefix string
	// KeyIsEnough, if set, is shown each key first. If it returns true, the value is not read, and the key is not visited.
	KeyIsEnough func(*mvccpb.KeyValue) bool
}

// Each visits the keys in order, and returns the revision.
func (s Scan) Each(ctx context.Context, kv clientv3.KV, visit func(*mvccpb.KeyValue) error) (revision int64, _ error) {
	now, err := getPage(ctx, kv, s.Prefix)
	if err != nil {
		return 0, err
	}
	all := listing{kv: kv, from: s.Prefix, end: clientv3.GetPrefixRangeEnd(s.Prefix), revision: now.Header.Revision}
	return all.revision, all.each(ctx, func(listed []*mvccpb.KeyValue) error {
		for page := range s.wantedOf(listed) {
			values, err := readValues(ctx, kv, page, all.revision)
			if err != nil {
				return err
			}
			for _, value := range values {
				if err := visit(value); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// readValues reads a page in parts at once. An etcd whose file is not in memory waits for its disk once for each value.
func readValues(ctx context.Context, kv clientv3.KV, page []*mvccpb.KeyValue, revision int64) ([]*mvccpb.KeyValue, error) {
	parts := slices.Collect(slices.Chunk(page, valuesPart))
	readers, ctx := errgroup.WithContext(ctx)
	for i, keys := range parts {
		readers.Go(func() error {
			read, err := getPage(ctx, kv, string(keys[0].Key), clientv3.WithRange(keyAfter(keys)), clientv3.WithRev(revision))
			if err == nil {
				parts[i] = read.Kvs
			}
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(parts...), nil
}

func getPage(ctx context.Context, kv clientv3.KV, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, PageTimeout)
	defer cancel()
	return kv.Get(ctx, key, options...)
}

func keyAfter(page []*mvccpb.KeyValue) string { return string(page[len(page)-1].Key) + "\x00" }

// wantedOf yields the keys whose values are wanted, in pages that have no others in between.
func (s Scan) wantedOf(listed []*mvccpb.KeyValue) iter.Seq[[]*mvccpb.KeyValue] {
	return func(yield func([]*mvccpb.KeyValue) bool) {
		var page []*mvccpb.KeyValue
		for i, key := range listed {
			isWanted := s.KeyIsEnough == nil || !s.KeyIsEnough(key)
			if isWanted {
				page = append(page, key)
			}
			if len(page) > 0 && (!isWanted || len(page) == ValuesPage || i == len(listed)-1) {
				if !yield(page) {
					return
				}
				page = nil
			}
		}
	}
}
