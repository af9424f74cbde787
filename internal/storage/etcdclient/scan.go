package etcdclient

import (
	"cmp"
	"context"
	"slices"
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
	// KeysPage is large by default, because etcd counts every later key for each page that has a limit.
	KeysPage int64
}

// Each visits the keys in order, and returns the revision.
func (s Scan) Each(ctx context.Context, kv clientv3.KV, visit func(*mvccpb.KeyValue) error) (revision int64, _ error) {
	get := func(from, until string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
		ctx, cancel := context.WithTimeout(ctx, PageTimeout)
		defer cancel()
		return kv.Get(ctx, from, append(options, clientv3.WithRange(until), clientv3.WithRev(revision))...)
	}
	for from, more := s.Prefix, true; more; {
		listed, err := get(from, clientv3.GetPrefixRangeEnd(s.Prefix), clientv3.WithKeysOnly(), clientv3.WithLimit(cmp.Or(s.KeysPage, 50_000)))
		if err != nil {
			return 0, err
		}
		revision, more = cmp.Or(revision, listed.Header.Revision), listed.More
		for page := range slices.Chunk(listed.Kvs, ValuesPage) {
			until := string(page[len(page)-1].Key) + "\x00"
			values, err := get(from, until)
			if err != nil {
				return 0, err
			}
			for _, value := range values.Kvs {
				if err := visit(value); err != nil {
					return 0, err
				}
			}
			from = until
		}
	}
	return revision, nil
}
