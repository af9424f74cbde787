package mirror

import (
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

const (
	valuesPage = etcdclient.ValuesPage
	// pageBytes bounds a page that a request reads, as far as the mirror can tell its size.
	pageBytes = 4 << 20
)

// keysPage is zero, for the default, except in a test.
var keysPage int64

// load reads every key at one revision, and then brings the mirror to that state in one step.
func (m *Mirror) load(ctx context.Context) error {
	loaded := newTree()
	revision, err := etcdclient.Scan{Prefix: string(m.Root), KeysPage: keysPage}.Each(ctx, m.client, func(kv *mvccpb.KeyValue) error {
		loaded.ReplaceOrInsert(m.reuseOrRecord(kv))
		return nil
	})
	if err != nil {
		return err
	}
	m.replace(loaded, revision)
	return nil
}

// reuseOrRecord keeps a second load from doubling the memory.
func (m *Mirror) reuseOrRecord(kv *mvccpb.KeyValue) *Record {
	if old := m.Get(string(kv.Key)); old != nil && old.matches(kv) {
		return old
	}
	return newRecord(kv, m.Holds(m.Root.Parse(string(kv.Key)).CollectionResource()))
}

// replace tells the subscribers what differs. What happened in between is not known, so every
// client's watch ends, and a key that has changed counts as deleted and created.
func (m *Mirror) replace(loaded *btree.BTree[*Record], revision int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range m.collections {
		c.expireWatchers()
	}
	m.records.Ascend(func(old *Record) bool {
		if record, _ := loaded.Get(old); record != old {
			at := m.Root.Parse(old.Key)
			m.noteLocked(at, Change{Revision: revision, Old: old})
			if record == nil {
				m.collectionLocked(at).offer(at, Change{Revision: revision, Old: old}, "")
			}
		}
		return true
	})
	m.witnesses = witnesses{}
	loaded.Ascend(func(record *Record) bool {
		m.witnesses.consider(record.Key, record.Revision)
		if old, _ := m.records.Get(record); old != record {
			at := m.Root.Parse(record.Key)
			m.noteLocked(at, Change{Revision: record.Revision, New: record})
			m.collectionLocked(at).offer(at, Change{Revision: revision, Old: old, New: record}, "")
		}
		return true
	})
	for _, c := range m.circles {
		c.recent, c.bytes, c.evicted = nil, 0, 0
	}
	m.records, m.history, m.lastEvent = loaded, newHistory(m.HistoryBytes, revision), revision
	for _, c := range m.collections {
		c.evicted, c.evictedAtPlatform, c.lastChange = 0, 0, min(c.lastChange, revision)
	}
	if m.follower != nil {
		m.follower.Loaded(revision, m.wasRestored)
	}
	m.wasRestored = false
	m.advanceLocked(revision)
	select {
	case <-m.wentBack:
	default:
	}
}
