package mirror

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	cachemetrics "k8s.io/apiserver/pkg/storage/cacher/metrics"
	etcdmetrics "k8s.io/apiserver/pkg/storage/etcd3/metrics"
	"k8s.io/klog/v2"
	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

const (
	retryEvery = 200 * time.Millisecond
	// upkeepEvery is how often old history is let go, and etcd's revision is compared with the mirror's.
	upkeepEvery = 10 * time.Second

	// valuesPage bounds a page of the largest objects to what a small machine can hold.
	valuesPage = 250
	// pageBytes bounds a page that a request reads, as far as the mirror can tell its size.
	pageBytes = 4 << 20
)

// keysPage is large, because etcd counts every later key for each page that has a limit.
var keysPage int64 = 50_000

var errWentBack = errors.New("etcd is at an earlier revision than it was, as after a restore")

// Run keeps the mirror current until ctx ends.
func (m *Mirror) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		if m.Await(ctx, 0) == nil {
			wait.UntilWithContext(ctx, m.upkeep, upkeepEvery)
		}
	})

	mustLoad, lastReported := true, ""
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var err error
		if mustLoad {
			err = m.load(ctx)
		}
		if err == nil {
			err = m.follow(ctx)
			// After any other break, the watch goes on from where it was.
			mustLoad = errors.Is(err, rpctypes.ErrCompacted) || errors.Is(err, errWentBack)
		}
		if ctx.Err() == nil && err.Error() != lastReported {
			klog.FromContext(ctx).Info("The mirror has lost touch with etcd, and will try again", "reason", err)
			lastReported = err.Error()
		}
	}, retryEvery)
}

func (m *Mirror) upkeep(ctx context.Context) {
	m.mu.Lock()
	m.history.expire(time.Now())
	var held int64
	for _, c := range m.collections {
		if c.held {
			held += c.bytes
		}
		cachemetrics.WatchCacheCapacity.WithLabelValues(c.resource.Group, c.resource.Resource).Set(float64(c.remembered))
	}
	metrics.MirrorBytes.Set(float64(held))
	metrics.HistoryBytes.Set(float64(m.history.bytes))
	m.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, upkeepEvery)
	defer cancel()
	_, _ = m.CatchUp(ctx) // It finds out if etcd has gone back. Run reports an etcd that is away.
}

// load reads every key at one revision, and then brings the mirror to that state in one step.
func (m *Mirror) load(ctx context.Context) error {
	loaded, revision, start := newTree(), int64(0), time.Now()
	all := Prefix(string(m.Root))
	for from, more := all.Key, true; more; {
		listed, err := m.client.Get(ctx, from, clientv3.WithRange(all.end()), clientv3.WithRev(revision), clientv3.WithKeysOnly(), clientv3.WithLimit(keysPage))
		if err != nil {
			return err
		}
		revision, more = cmp.Or(revision, listed.Header.Revision), listed.More
		for page := range slices.Chunk(listed.Kvs, valuesPage) {
			until := keyAfter(string(page[len(page)-1].Key))
			values, err := m.client.Get(ctx, from, clientv3.WithRange(until), clientv3.WithRev(revision))
			if err != nil {
				return err
			}
			for _, kv := range values.Kvs {
				loaded.ReplaceOrInsert(m.reuseOrRecord(kv))
			}
			from = until
		}
	}
	m.replace(loaded, revision, time.Since(start))
	return nil
}

// reuseOrRecord keeps a second load from doubling the memory.
func (m *Mirror) reuseOrRecord(kv *mvccpb.KeyValue) *Record {
	record := newRecord(kv, m.Holds(m.Root.Parse(string(kv.Key)).CollectionResource()))
	old := m.Get(record.Key)
	if old != nil && old.Revision == record.Revision && old.Size == record.Size && bytes.Equal(old.value, record.value) {
		return old
	}
	return record
}

// replace tells the subscribers what differs. What happened in between is not known, so every
// watch ends, and a key that has changed counts as deleted and created.
func (m *Mirror) replace(loaded *btree.BTree[*Record], revision int64, took time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.records.Ascend(func(old *Record) bool {
		if record, _ := loaded.Get(old); record != old {
			m.noteLocked(m.Root.Parse(old.Key), Change{Revision: revision, Old: old})
		}
		return true
	})
	loaded.Ascend(func(record *Record) bool {
		if old, _ := m.records.Get(record); old != record {
			m.noteLocked(m.Root.Parse(record.Key), Change{Revision: record.Revision, New: record})
		}
		return true
	})
	m.records, m.history = loaded, newHistory(m.HistoryBytes, revision)
	for _, c := range m.collections {
		c.remembered, c.evicted, c.lastChange = 0, 0, min(c.lastChange, revision)
		c.expireWatchers()
		cachemetrics.WatchCacheInitializations.WithLabelValues(c.resource.Group, c.resource.Resource).Inc()
		cachemetrics.WatchCacheInitializationDuration.WithLabelValues(c.resource.Group, c.resource.Resource).Observe(took.Seconds())
	}
	m.advanceLocked(revision)
	select {
	case <-m.wentBack:
	default:
	}
}

// follow applies etcd's events until the watch breaks, and says why it did.
func (m *Mirror) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	responses := m.client.Watch(ctx, string(m.Root), clientv3.WithPrefix(), clientv3.WithRev(m.Revision()+1))
	for {
		select {
		case response, open := <-responses:
			if !open {
				return errors.New("the watch ended")
			}
			if err := response.Err(); err != nil {
				return err
			}
			m.apply(response)
		case <-m.wentBack:
			return errWentBack
		}
	}
}

// apply relies on etcd never splitting a revision between two responses.
func (m *Mirror) apply(response clientv3.WatchResponse) {
	m.mu.Lock()
	defer m.mu.Unlock()
	revision, now := m.Revision(), time.Now()
	if response.IsProgressNotify() {
		revision = max(revision, response.Header.Revision)
		etcdmetrics.RecordEtcdBookmark(schema.GroupResource{}) // The one watch is for every resource.
	}
	for _, event := range response.Events {
		revision = event.Kv.ModRevision
		record := newRecord(event.Kv, true)
		at := m.Root.Parse(record.Key)
		c := m.collectionLocked(at)
		if !c.held {
			record.value = nil
		}
		change := Change{Revision: revision}
		if event.Type == clientv3.EventTypePut {
			change.New = record
			change.Old, _ = m.records.ReplaceOrInsert(record)
		} else {
			change.Old, _ = m.records.Delete(record)
		}
		if change.Old == nil && change.New == nil {
			continue
		}
		m.noteLocked(at, change)
		m.history.add(at, c, change, now)
		c.dispatch(at, change)
	}
	m.advanceLocked(revision)
}

// noteLocked counts a change, and tells the subscribers.
func (m *Mirror) noteLocked(at keys.Location, change Change) {
	c := m.collectionLocked(at)
	c.lastChange = max(c.lastChange, change.Revision)
	if change.Old != nil {
		c.objects, c.bytes = c.objects-1, c.bytes-change.Old.Size
	}
	if change.New != nil {
		c.objects, c.bytes = c.objects+1, c.bytes+change.New.Size
	}
	for _, subscriber := range m.subscribers {
		(*subscriber)(at, change)
	}
}

func (m *Mirror) advanceLocked(revision int64) {
	m.revision.Store(revision)
	close(m.advanced)
	m.advanced = make(chan struct{})
}
