package etcdclient

import (
	"context"
	"iter"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// ValuesPage bounds a page of the largest objects to what a small machine can hold.
	ValuesPage = 250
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
			values, err := getPage(ctx, kv, string(page[0].Key), clientv3.WithRange(keyAfter(page)), clientv3.WithRev(all.revision))
			if err != nil {
				return err
			}
			for _, value := range values.Kvs {
				if err := visit(value); err != nil {
					return err
				}
			}
		}
		return nil
	})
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
