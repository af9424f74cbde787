package etcdclient

import (
	"cmp"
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

// etcd counts every later key for each page of keys. So pages are large, and larger still if there would be many.
const minKeysPage, maxKeysPage, fewPages = 50_000, 500_000, 16

// Scan reads every key with a prefix, at one revision.
type Scan struct {
	Prefix string
	// KeysPage is zero, except in a test.
	KeysPage int64
	// KeyIsEnough, if set, is shown each key first. If it returns true, the value is not read, and the key is not visited.
	KeyIsEnough func(*mvccpb.KeyValue) bool
}

// Each visits the keys in order, and returns the revision.
func (s Scan) Each(ctx context.Context, kv clientv3.KV, visit func(*mvccpb.KeyValue) error) (revision int64, _ error) {
	get := func(from, until string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
		ctx, cancel := context.WithTimeout(ctx, PageTimeout)
		defer cancel()
		return kv.Get(ctx, from, append(options, clientv3.WithRange(until), clientv3.WithRev(revision))...)
	}
	for from, limit := s.Prefix, int64(minKeysPage); ; {
		listed, err := get(from, clientv3.GetPrefixRangeEnd(s.Prefix), clientv3.WithKeysOnly(), clientv3.WithLimit(cmp.Or(s.KeysPage, limit)))
		if err != nil {
			return 0, err
		}
		revision = cmp.Or(revision, listed.Header.Revision)
		for page := range s.wantedOf(listed.Kvs) {
			values, err := get(string(page[0].Key), keyAfter(page))
			if err != nil {
				return 0, err
			}
			for _, value := range values.Kvs {
				if err := visit(value); err != nil {
					return 0, err
				}
			}
		}
		if !listed.More {
			return revision, nil
		}
		from, limit = keyAfter(listed.Kvs), min(max(limit, listed.Count/fewPages), maxKeysPage)
	}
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
