package mirror

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	cachemetrics "k8s.io/apiserver/pkg/storage/cacher/metrics"
	etcdmetrics "k8s.io/apiserver/pkg/storage/etcd3/metrics"

	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

// maxBacklog bounds the bytes that a watcher which does not read can keep in memory.
const maxBacklog = 32 << 20

var (
	// ErrExpired means that the changes after a revision are no longer known.
	ErrExpired = errors.New("too old resource version")
	// ErrTooSlow ends a watcher that has fallen too far behind. It has lost nothing, and may resume.
	ErrTooSlow = errors.New("the watcher has fallen too far behind")
)

// Watcher collects the changes in one span. It has no goroutine, and never makes the mirror wait.
type Watcher struct {
	// Since is the revision after which its changes start.
	Since int64

	mirror     *Mirror
	collection *collection
	segment    string
	span       Span
	ready      chan struct{}

	mu      sync.Mutex
	backlog []Change
	bytes   int64
	ended   error
}

// Watch returns a watcher of the changes after a revision, or ErrExpired. The mirror must have loaded.
func (m *Mirror) Watch(span Span, since int64) (*Watcher, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	at := m.Root.Parse(span.Key)
	if floor := m.history.floor(at, m.collectionLocked(at)); since < floor {
		return nil, fmt.Errorf("%w: %d (%d)", ErrExpired, since, floor)
	}
	w := m.addWatcherLocked(span, since)
	w.backlog = m.history.after(since, at, span)
	w.signal()
	return w, nil
}

// ListAndWatch returns a span's records, and a watcher of what happens to it next. The mirror must have loaded.
func (m *Mirror) ListAndWatch(span Span) ([]*Record, *Watcher) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.listLocked(span), m.addWatcherLocked(span, m.Revision())
}

func (m *Mirror) addWatcherLocked(span Span, since int64) *Watcher {
	at := m.Root.Parse(span.Key)
	c := m.collectionLocked(at)
	w := &Watcher{Since: since, mirror: m, collection: c, segment: at.Segment, span: span, ready: make(chan struct{}, 1)}
	if c.watchers[w.segment] == nil {
		c.watchers[w.segment] = map[*Watcher]struct{}{}
	}
	c.watchers[w.segment][w] = struct{}{}
	return w
}

// Stop lets go of the watcher.
func (w *Watcher) Stop() {
	w.mirror.mu.Lock()
	defer w.mirror.mu.Unlock()
	delete(w.collection.watchers[w.segment], w)
	if len(w.collection.watchers[w.segment]) == 0 {
		delete(w.collection.watchers, w.segment)
	}
}

// Ready is signalled when Take may have something new.
func (w *Watcher) Ready() <-chan struct{} { return w.ready }

// Take returns the changes since the last call, and a revision up to which there were no others.
// With an error these are the last, and the revision means nothing.
func (w *Watcher) Take() (changes []Change, upTo int64, err error) {
	// Read first, as the mirror moves its revision only after it has handed out the changes.
	upTo = max(w.mirror.Revision(), w.Since)
	w.mu.Lock()
	defer w.mu.Unlock()
	changes, w.backlog, w.bytes = w.backlog, nil, 0
	return changes, upTo, w.ended
}

func (c *collection) dispatch(at keys.Location, change Change) {
	etcdmetrics.RecordEtcdEvent(c.resource)
	cachemetrics.EventsReceivedCounter.WithLabelValues(c.resource.Group, c.resource.Resource).Inc()
	cachemetrics.EventsCounter.WithLabelValues(c.resource.Group, c.resource.Resource).Inc()
	cachemetrics.RecordResourceVersion(c.resource, uint64(change.Revision))
	for w := range c.watchers[""] {
		w.offer(change)
	}
	if at.Segment != "" {
		for w := range c.watchers[at.Segment] {
			w.offer(change)
		}
	}
}

func (w *Watcher) offer(change Change) {
	if change.Revision <= w.Since || !w.span.contains(change.Key()) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// A client resumes after a revision, so it must get all of one or none of it.
	if w.ended == nil && w.bytes > maxBacklog && w.backlog[len(w.backlog)-1].Revision < change.Revision {
		w.ended = ErrTooSlow
	}
	if w.ended == nil {
		w.backlog, w.bytes = append(w.backlog, change), w.bytes+change.cost()
	}
	w.signal()
}

func (c *collection) expireWatchers() {
	for _, watchers := range c.watchers {
		for w := range watchers {
			w.mu.Lock()
			w.ended = cmp.Or(w.ended, ErrExpired)
			w.mu.Unlock()
			w.signal()
		}
	}
}

func (w *Watcher) signal() {
	select {
	case w.ready <- struct{}{}:
	default:
	}
}
