// Package mirror keeps a copy of etcd's keys and stored bytes in memory, from one watch.
//
// It never decrypts or decodes, so nothing that a tenant stores can make it fail. It has every key, and the values of
// the projects that were used last. It also keeps a history of changes, from which watches resume.
package mirror

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

// treeDegree only trades the depth of the tree against the cost of an insert.
const treeDegree = 32

// Options configure a Mirror.
type Options struct {
	Root keys.Root
	// HistoryBytes bounds the history of all tenants together.
	HistoryBytes int64
	// Holds reports whether a resource's values are kept in memory. Of the others, only the keys and sizes are.
	Holds func(schema.GroupResource) bool
	// MayDrop, if set, picks the keys of projects whose values share Bytes. Those of the project that was used longest ago go first.
	MayDrop func(keys.Location) bool
	Bytes   int64
	// HintsOf, if set, says what to remember of a value that is not held.
	HintsOf func(stored []byte) Hints
	// OnMeasured, if set, is told the size of a record that subscribers have counted with none. It runs under the mirror's lock.
	OnMeasured func(at keys.Location, size int64)
	// Markers is the resource whose objects put their projects in circles.
	Markers schema.GroupResource
	// Embedded is nil for an outside etcd.
	Embedded Embedded
	// CheckStore, if set, is asked before each load but the first whether etcd still holds this server's data.
	CheckStore func(context.Context) error
	// OwnerOf, if set, returns the organization of the project that was created at a revision, or nothing if it does not know.
	// It runs under the mirror's lock.
	OwnerOf func(project string, created int64) string
}

// Embedded is an etcd in this process.
type Embedded interface {
	// Revision returns one that includes every acknowledged write.
	Revision() int64
	Watches() etcdserverpb.WatchClient
}

// Mirror is the copy. It is empty until it runs.
type Mirror struct {
	Options
	client *clientv3.Client
	// revision is zero until the first load ends. It moves only under mu, after the changes that it covers.
	revision atomic.Int64
	// wentBack is signalled when etcd is found to be behind the mirror, as it is after a restore.
	wentBack chan struct{}
	// wantsProgress is signalled by a reader that waits for a revision.
	wantsProgress chan struct{}
	// isFollowing is true while a watch is open on an etcd that has the mirror's past. It changes only under mu.
	isFollowing atomic.Bool
	proof       proof

	// These belong to Run. lastEvent is the revision of the last event, or else of the load.
	lastEvent int64
	witnesses witnesses
	// wasRestored lasts until the next load has ended.
	wasRestored bool

	mu          sync.RWMutex
	records     *btree.BTree[*Record]
	collections map[string]*collection
	history     *history
	// pinnedBytes is the part of heldBytes that may not be dropped.
	heldBytes, pinnedBytes int64
	hasDropped             bool
	packer                 packer
	residents              residents
	unmeasured             unmeasured
	subscribers            []*Subscriber
	follower               Follower
	circles                map[string]*circle
	// circlesOf has, for each project that is in any, the keys under which their watchers are filed.
	circlesOf map[string][]string
	// mortal are the watchers that end when a tenant does, by the tenant's key.
	mortal   map[string]sets.Set[*Watcher]
	advanced chan struct{} // Closed and replaced whenever revision moves.
}

// collection is one resource, in all tenants.
type collection struct {
	resource       schema.GroupResource
	held           bool
	objects, bytes int64
	lastChange     int64
	// evicted is the last revision of its changes that the history has let go.
	evicted int64
	// evictedAtPlatform is evicted, for the platform's own objects.
	evictedAtPlatform int64
	// watchers are filed by segment, so that an event visits only its own tenant's. Those of every tenant are under "".
	watchers map[string]map[*Watcher]struct{}
}

// Span is one key, or every key with a prefix.
type Span struct {
	Key      string
	IsPrefix bool
}

// Prefix returns the span of every key that starts with prefix.
func Prefix(prefix string) Span { return Span{Key: prefix, IsPrefix: true} }

func (s Span) contains(key string) bool {
	return key == s.Key || s.IsPrefix && strings.HasPrefix(key, s.Key)
}

// end returns the first key after the span.
func (s Span) end() string {
	if s.IsPrefix {
		return clientv3.GetPrefixRangeEnd(s.Key)
	}
	return keyAfter(s.Key)
}

func keyAfter(key string) string { return key + "\x00" }

// New returns a mirror of the keys under options.Root.
func New(client *clientv3.Client, options Options) *Mirror {
	return &Mirror{
		Options:       options,
		client:        client,
		wentBack:      make(chan struct{}, 1),
		wantsProgress: make(chan struct{}, 1),
		proof:         proof{renewed: make(chan struct{}, 1)},
		mortal:        map[string]sets.Set[*Watcher]{},
		circles:       map[string]*circle{},
		circlesOf:     map[string][]string{},
		records:       newTree(),
		residents:     residents{byName: map[string]*resident{}},
		unmeasured:    unmeasured{turn: make(chan struct{}, 1)},
		collections:   map[string]*collection{},
		history:       newHistory(options.HistoryBytes, 0),
		advanced:      make(chan struct{}),
	}
}

func newTree() *btree.BTree[*Record] {
	return btree.New(treeDegree, func(a, b *Record) bool { return a.Key < b.Key })
}

// Revision returns the revision of etcd that the mirror shows, or zero before it has loaded.
func (m *Mirror) Revision() int64 { return m.revision.Load() }

// Paused calls read while no change is being applied, so that what subscribers have counted is exact at the revision. It must be quick.
func (m *Mirror) Paused(read func(revision int64)) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	read(m.Revision())
}

// HasSynced reports whether the mirror has loaded.
func (m *Mirror) HasSynced() bool { return m.Revision() > 0 }

// Get returns the record under a key, or nil. Like those of List, it may not hold its value.
func (m *Mirror) Get(key string) *Record {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.getLocked(key)
}

func (m *Mirror) getLocked(key string) *Record {
	record, _ := m.records.Get(&Record{Key: key})
	return record
}

// List returns a span's records in the order of their keys, and the revision that they are from.
func (m *Mirror) List(span Span) ([]*Record, int64) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.listLocked(span), m.Revision()
}

// All yields every record as it was at the call. It holds up no change meanwhile, as List would for millions.
func (m *Mirror) All() iter.Seq[*Record] {
	m.mu.Lock()
	defer m.mu.Unlock()
	copied := m.records.Clone()
	return func(yield func(*Record) bool) { copied.Ascend(yield) }
}

func (m *Mirror) listLocked(span Span) (records []*Record) {
	m.records.AscendGreaterOrEqual(&Record{Key: span.Key}, func(record *Record) bool {
		inside := span.contains(record.Key)
		if inside {
			records = append(records, record)
		}
		return inside
	})
	return records
}

// Stats describe one resource in all tenants.
type Stats struct {
	Objects, Bytes int64
	// LastChange is the revision of the last write that the mirror knows of.
	LastChange int64
}

// StatsOf describes the collection that a key or a prefix lies in.
func (m *Mirror) StatsOf(key string) Stats {
	m.mu.RLock()
	defer m.mu.RUnlock()
	c := m.collections[m.Root.Parse(key).Collection]
	if c == nil {
		return Stats{}
	}
	return Stats{Objects: c.objects, Bytes: c.bytes, LastChange: c.lastChange}
}

// Resources returns those that have any object, in any tenant. Each is a Location's CollectionResource.
func (m *Mirror) Resources() (resources []schema.GroupResource) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, c := range m.collections {
		if c.objects > 0 && !c.resource.Empty() {
			resources = append(resources, c.resource)
		}
	}
	return resources
}

func (m *Mirror) collectionLocked(at keys.Location) *collection {
	c := m.collections[at.Collection]
	if c == nil {
		c = &collection{resource: at.CollectionResource(), held: m.Holds(at.CollectionResource()), watchers: map[string]map[*Watcher]struct{}{}}
		m.collections[at.Collection] = c
	}
	return c
}

// Change is a write to one key. Old is nil for a creation, and New for a deletion.
type Change struct {
	Revision int64
	Old, New *Record
}

// Key returns the key that changed.
func (c Change) Key() string { return cmp.Or(c.New, c.Old).Key }

// Subscriber hears of each change before any reader can see it. It runs under the mirror's
// lock, so it must be quick, and must not call the mirror.
type Subscriber func(keys.Location, Change)

// Subscribe tells subscriber of every later change, until the function that it returns is called.
// What the first load finds comes as creations. Subscribers hear in the order in which they came, so one may read what an earlier one keeps.
func (m *Mirror) Subscribe(subscriber Subscriber) (unsubscribe func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.subscribers = append(m.subscribers, &subscriber)
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.subscribers = slices.DeleteFunc(m.subscribers, func(s *Subscriber) bool { return s == &subscriber })
	}
}
