package etcdclient

import (
	"context"
	"iter"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// etcd counts every later key for each page of keys. So pages are large, and larger still if there would be many.
const maxKeysPage, fewPages = 500_000, 16

// minKeysPage changes only in a test.
var minKeysPage int64 = 50_000

// listing is the keys in a range at a revision, without their values.
type listing struct {
	kv        clientv3.KV
	from, end string
	revision  int64
}

// each gives take the keys in order, some at a time.
func (l listing) each(ctx context.Context, take func([]*mvccpb.KeyValue) error) error {
	for keys, err := range l.stream(ctx) {
		if err != nil {
			// Streams came with etcd 3.7, and the bypass to embedded etcd lacks them. Pages also outlast a member that goes.
			return l.page(ctx, take)
		}
		if err := take(keys); err != nil {
			return err
		}
		if len(keys) > 0 {
			l.from = keyAfter(keys)
		}
	}
	return nil
}

func (l listing) stream(ctx context.Context) iter.Seq2[[]*mvccpb.KeyValue, error] {
	return func(yield func([]*mvccpb.KeyValue, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		hang := time.AfterFunc(PageTimeout, cancel)
		defer hang.Stop()
		chunks, err := l.kv.GetStream(ctx, l.from, clientv3.WithRange(l.end), clientv3.WithKeysOnly(), clientv3.WithRev(l.revision))
		if err != nil {
			yield(nil, err)
			return
		}
		isWanted := true
		// The client's goroutine ends only once every chunk has been taken.
		for chunk := range chunks {
			hang.Stop()
			if isWanted && !yield(chunk.GetKvs(), chunk.Err()) {
				isWanted = false
				cancel()
			}
			hang.Reset(PageTimeout)
		}
	}
}

func (l listing) page(ctx context.Context, take func([]*mvccpb.KeyValue) error) error {
	for from, limit := l.from, minKeysPage; ; {
		listed, err := getPage(ctx, l.kv, from, clientv3.WithRange(l.end), clientv3.WithKeysOnly(), clientv3.WithRev(l.revision), clientv3.WithLimit(limit))
		if err != nil {
			return err
		}
		if err := take(listed.Kvs); err != nil || !listed.More {
			return err
		}
		from, limit = keyAfter(listed.Kvs), min(max(limit, listed.Count/fewPages), maxKeysPage)
	}
}
