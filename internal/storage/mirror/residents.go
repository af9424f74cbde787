package mirror

import (
	"container/list"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

// What the bookkeeping takes: for a project that holds values, for each of those, and for every key.
const residentOverhead, valueOverhead, keyOverhead = 400, 40, 200

// residents are the projects that hold values which the mirror may drop.
type residents struct {
	mu     sync.Mutex
	bytes  int64
	byName map[string]*resident
	// byUse starts with the one that was used last.
	byUse list.List
}

type resident struct {
	name  string
	place *list.Element
	held  sets.Set[string] // Of keys.
	bytes int64
}

// Use notes a request in a project, whose values are then the last to be dropped.
func (m *Mirror) Use(project string) {
	r := &m.residents
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byUse.MoveToFront(r.named(project).place)
}

// named puts a newcomer last, so that a project which is only written through other replicas pushes nobody out.
func (r *residents) named(project string) *resident {
	p := r.byName[project]
	if p == nil {
		p = &resident{name: strings.Clone(project), held: sets.New[string]()}
		p.place, r.byName[p.name] = r.byUse.PushBack(p), p
		r.grow(p, residentOverhead)
	}
	return p
}

func (r *residents) grow(p *resident, by int64) { p.bytes, r.bytes = p.bytes+by, r.bytes+by }

func (r *residents) remove(p *resident) {
	r.grow(p, -p.bytes)
	r.byUse.Remove(p.place)
	delete(r.byName, p.name)
}

func hasValue(record *Record) bool { return record != nil && record.value != nil }

// note counts the replacement of one record by another. Either may be nil.
func (r *residents) note(project string, old, next *Record) {
	if !hasValue(old) && !hasValue(next) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.named(project)
	if hasValue(old) {
		p.held.Delete(old.Key)
		r.grow(p, -old.Size-valueOverhead)
	}
	if hasValue(next) {
		p.held.Insert(next.Key)
		r.grow(p, next.Size+valueOverhead)
	}
}

// forgetIfEmpty is for a project that has been deleted.
func (r *residents) forgetIfEmpty(project string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.byName[project]; p != nil && len(p.held) == 0 {
		r.remove(p)
	}
}

// nextToDrop returns a key, or nothing if all fit in a limit. A project that has grown past half of it makes room by itself.
func (r *residents) nextToDrop(limit int64, grown string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.bytes > limit {
		p := r.byName[grown]
		if p == nil || p.bytes <= limit/2 {
			p = r.byUse.Back().Value.(*resident)
		}
		for key := range p.held {
			return key
		}
		r.remove(p)
	}
	return ""
}

func (m *Mirror) mayDrop(at keys.Location) bool { return m.MayDrop != nil && m.MayDrop(at) }

// makeRoomLocked drops one value at a time, so no change waits for more work than it has caused.
func (m *Mirror) makeRoomLocked(grown string) {
	// What cannot be dropped comes out of the same budget, but never crowds out all the rest.
	limit := max(m.Bytes-m.pinnedBytes-keyOverhead*int64(m.records.Len()), m.Bytes/8)
	for key := m.residents.nextToDrop(limit, grown); key != ""; key = m.residents.nextToDrop(limit, grown) {
		held, at := m.getLocked(key), m.Root.Parse(key)
		bare := m.withoutValue(held)
		m.swapLocked(at, held, bare)
		m.history.swap(at, held, bare)
		m.hasDropped = true
		metrics.MirrorDropped.Add(float64(held.Size))
	}
}

// LargeValue is the size above which a queue must not keep a value that the mirror has dropped.
const LargeValue = 16 << 10

// forQueuesLocked takes a new record, or nil. Queues do not count its value, since the mirror holds that, but a full mirror may not for long.
func (m *Mirror) forQueuesLocked(at keys.Location, record *Record) *Record {
	if m.hasDropped && hasValue(record) && record.Size > LargeValue && m.mayDrop(at) {
		return m.withoutValue(record)
	}
	return record
}

// swapLocked replaces a record with another of the same version. Nothing has changed in etcd, so nobody hears of it.
func (m *Mirror) swapLocked(at keys.Location, old, next *Record) {
	m.records.ReplaceOrInsert(next)
	m.countLocked(at, old, next)
}

// countLocked keeps the mirror's own books. Either record may be nil.
func (m *Mirror) countLocked(at keys.Location, old, next *Record) {
	c, heldBefore := m.collectionLocked(at), m.heldBytes
	if old != nil {
		c.objects, c.bytes, m.heldBytes = c.objects-1, c.bytes-old.Size, m.heldBytes-int64(len(old.value))
	}
	if next != nil {
		c.objects, c.bytes, m.heldBytes = c.objects+1, c.bytes+next.Size, m.heldBytes+int64(len(next.value))
	}
	if m.mayDrop(at) {
		m.residents.note(at.Segment, old, next)
		m.unmeasured.note(at.Segment, old, next)
	} else {
		m.pinnedBytes += m.heldBytes - heldBefore
	}
}
