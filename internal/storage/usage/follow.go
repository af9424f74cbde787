package usage

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// keysPage is large, because etcd counts every later key for each page that has a limit.
var keysPage int64 = 50_000

// valuesPage bounds a page of the largest objects to what a small machine can hold.
const valuesPage = 250

// Run keeps the counts current until ctx ends. Whenever the watch breaks it counts again.
func (t *Tracker) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		revision, err := t.scan(ctx)
		if err == nil {
			err = t.follow(ctx, revision)
		}
		if ctx.Err() == nil {
			klog.FromContext(ctx).Info("Counting stored objects again", "reason", err)
		}
	}, time.Second)
}

func (t *Tracker) scan(ctx context.Context) (int64, error) {
	counted := &ledger{
		accounts: map[scope.Scope]map[schema.GroupResource]Amount{},
		changed:  map[schema.GroupResource]int64{},
	}
	end := clientv3.GetPrefixRangeEnd(t.prefix + "/")
	for from, more := t.prefix+"/", true; more; {
		keys, err := t.client.Get(ctx, from, clientv3.WithRange(end), clientv3.WithRev(counted.scanned), clientv3.WithKeysOnly(), clientv3.WithLimit(keysPage))
		if err != nil {
			return 0, err
		}
		counted.scanned, more = cmp.Or(counted.scanned, keys.Header.Revision), keys.More
		for page := range slices.Chunk(keys.Kvs, valuesPage) {
			until := string(page[len(page)-1].Key) + "\x00"
			values, err := t.client.Get(ctx, from, clientv3.WithRange(until), clientv3.WithRev(counted.scanned))
			if err != nil {
				return 0, err
			}
			for _, kv := range values.Kvs {
				counted.record(string(kv.Key[len(t.prefix):]), Amount{Objects: 1, Bytes: int64(len(kv.Value))}, kv.ModRevision)
			}
			from = until
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ledger = counted
	t.advanceLocked(counted.scanned)
	return counted.scanned, nil
}

func (t *Tracker) follow(ctx context.Context, revision int64) error {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	for response := range t.client.Watch(ctx, t.prefix+"/", clientv3.WithPrefix(), clientv3.WithRev(revision+1), clientv3.WithPrevKV()) {
		if err := response.Err(); err != nil {
			return err
		}
		if err := t.apply(response); err != nil {
			return err
		}
	}
	return errors.New("the watch ended")
}

func (t *Tracker) apply(response clientv3.WatchResponse) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if response.IsProgressNotify() {
		t.advanceLocked(response.Header.Revision)
	}
	for _, event := range response.Events {
		var delta Amount
		if event.Type == clientv3.EventTypePut {
			delta = Amount{Objects: 1, Bytes: int64(len(event.Kv.Value))}
		}
		if !event.IsCreate() {
			if event.PrevKv == nil {
				return errors.New("a previous value was compacted away")
			}
			delta = Amount{Objects: delta.Objects - 1, Bytes: delta.Bytes - int64(len(event.PrevKv.Value))}
		}
		t.ledger.record(string(event.Kv.Key[len(t.prefix):]), delta, event.Kv.ModRevision)
		t.advanceLocked(event.Kv.ModRevision)
	}
	return nil
}

func (t *Tracker) advanceLocked(revision int64) {
	t.revision = max(t.revision, revision)
	close(t.advanced)
	t.advanced = make(chan struct{})
}
