package etcdclient

import (
	"context"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// etcd counts every later key for each page of keys. So pages are large, and larger still if there would be many.
const maxKeysPage, fewPages = 500_000, 16

// minKeysPage changes only in a test.
var minKeysPage int64 = 50_000

// listing is the keys with a prefix at a revision, without their values.
type listing struct {
	kv       clientv3.KV
	prefix   string
	revision int64
}

// each gives take the keys in order, some at a time.
func (l listing) each(ctx context.Context, take func([]*mvccpb.KeyValue) error) error {
	err := l.stream(ctx, take)
	if status.Code(err) == codes.Unimplemented {
		return l.page(ctx, take) // Streams came with etcd 3.7.
	}
	return err
}

func (l listing) stream(ctx context.Context, take func([]*mvccpb.KeyValue) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	hang := time.AfterFunc(PageTimeout, cancel)
	defer hang.Stop()
	chunks, err := l.kv.GetStream(ctx, l.prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithRev(l.revision))
	if err != nil {
		return err
	}
	defer func() {
		cancel()
		for range chunks { //nolint:revive // The client's goroutine ends only once it has sent everything.
		}
	}()
	for chunk := range chunks {
		if err := chunk.Err(); err != nil {
			return err
		}
		hang.Stop()
		if err := take(chunk.Kvs); err != nil {
			return err
		}
		hang.Reset(PageTimeout)
	}
	return nil
}

func (l listing) page(ctx context.Context, take func([]*mvccpb.KeyValue) error) error {
	end := clientv3.GetPrefixRangeEnd(l.prefix)
	for from, limit := l.prefix, minKeysPage; ; {
		listed, err := getPage(ctx, l.kv, from, clientv3.WithRange(end), clientv3.WithKeysOnly(), clientv3.WithRev(l.revision), clientv3.WithLimit(limit))
		if err != nil {
			return err
		}
		if err := take(listed.Kvs); err != nil || !listed.More {
			return err
		}
		from, limit = keyAfter(listed.Kvs), min(max(limit, listed.Count/fewPages), maxKeysPage)
	}
}
