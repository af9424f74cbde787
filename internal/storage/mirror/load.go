package mirror

import (
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

const (
	valuesPage = etcdclient.ValuesPage
	// pageBytes bounds a page that a request reads, as far as the mirror can tell its size.
	pageBytes = 4 << 20
)

// The first load reads about startBytes of the values that may be dropped. So a small installation has nothing left to measure.
const startBytes = 64 << 20

// load reads every key at one revision, and then brings the mirror to that state in one step.
func (m *Mirror) load(ctx context.Context) error {
	loaded, isFirst, toRead := newTree(), !m.HasSynced(), min(m.Bytes, startBytes)
	scan := etcdclient.Scan{Prefix: string(m.Root)}
	// A later load compares every value that it can, since etcd may have been restored.
	scan.KeyIsEnough = func(kv *mvccpb.KeyValue) bool {
		switch {
		case !isFirst || !m.mayDrop(m.Root.Parse(string(kv.Key))):
			return false
		case toRead > 0:
			toRead -= residentOverhead // Its size is known only once its page has been read.
			return false
		default:
			loaded.ReplaceOrInsert(newUnmeasured(kv))
			return true
		}
	}
	revision, err := scan.Each(ctx, m.client, func(kv *mvccpb.KeyValue) error {
		at := m.Root.Parse(string(kv.Key))
		if m.mayDrop(at) {
			toRead -= int64(len(kv.Value))
		}
		loaded.ReplaceOrInsert(m.reuseOrRecord(at, kv))
		return nil
	})
	if err != nil {
		return err
	}
	m.replace(loaded, revision)
	return nil
}

// reuseOrRecord keeps a second load from doubling the memory.
func (m *Mirror) reuseOrRecord(at keys.Location, kv *mvccpb.KeyValue) *Record {
	switch old := m.Get(string(kv.Key)); {
	case old != nil && old.IsMeasured() && old.matches(kv):
		return old
	case !m.Holds(at.CollectionResource()), m.HasSynced() && m.mayDrop(at):
		return m.withoutValue(newRecord(kv))
	default:
		return m.packed(at, newRecord(kv))
	}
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
	m.makeRoomLocked("")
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
