package mirror

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// maxBacklog bounds the bytes that one watcher which does not read can keep in memory.
	maxBacklog = 32 << 20
	// smallBacklog is as much as Take returns at once. A watcher with no more is never ended for its tenant's sake.
	smallBacklog = 256 << 10
)

var (
	// ErrExpired means that the changes after a revision are no longer known.
	ErrExpired = errors.New("too old resource version")
	// ErrTooSlow ends a watcher that has fallen too far behind. It has lost nothing, and may resume.
	ErrTooSlow = errors.New("the watcher has fallen too far behind")
)

// Audience says whom a watcher is for.
type Audience struct {
	Payer budget.Backlog
	// Lifetime is that of the tenant in which the watch was authorized.
	Lifetime etcdclient.Lifetime
	// IsServer is true for the server's own informers. When the mirror loads again, they are told what differs and go on.
	// Told to list again, they would first back off, and keep old grants and tenants meanwhile.
	IsServer bool
	// Circle, if set, narrows the first span, which is over all projects. The watcher gets the changes to its markers too.
	Circle Circle
}

// organization is empty unless the watch is in an organization's context.
func (a Audience) organization() string {
	if a.Lifetime.Tenant.Type == scope.Organization {
		return a.Lifetime.Tenant.Name
	}
	return ""
}

// Watcher collects the changes in its spans. It has no goroutine, and never makes the mirror wait.
type Watcher struct {
	// Since is the revision after which its changes start.
	Since int64
	// Replayed is how many of them came from the history.
	Replayed int
	// Markers are those of its circle at Since. They are its reader's to change.
	Markers Markers

	mirror *Mirror
	spans  []Span
	ready  chan struct{}
	Audience

	mu      sync.Mutex
	backlog []queued
	bytes   int64 // Of the changes that came since it started.
	ended   error
}

// queued is a change that waits for a watcher.
type queued struct {
	Change
	bytes  int64   // Zero for a change from the history.
	charge *charge // Nil if the watcher was not behind.
}

// charge is for a change that several of a tenant's watchers hold, and so is in memory once.
type charge struct {
	holders atomic.Int32
	isOver  bool
}

// Watch returns a watcher of the changes after a revision, or ErrExpired. The mirror must have loaded.
// Each span must lie in a collection of its own.
func (m *Mirror) Watch(since int64, audience Audience, spans ...Span) (*Watcher, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if since > m.Revision() {
		return nil, fmt.Errorf("%w: the store has never had %d, and is at %d", ErrExpired, since, m.Revision())
	}
	if err := m.checkLastsSinceLocked(audience.Lifetime, since); err != nil {
		return nil, err
	}
	var replayed []Change
	var markers Markers
	for i, span := range spans {
		var changes []Change
		var err error
		if i == 0 && audience.Circle.Name != "" {
			markers, changes, err = m.replayCircleLocked(audience.Circle, span, since)
		} else {
			changes, err = m.replayLocked(span, since, audience.organization())
		}
		if err != nil {
			return nil, err
		}
		replayed = append(replayed, changes...)
	}
	slices.SortStableFunc(replayed, byRevision)
	w := m.addWatcherLocked(spans, since, audience)
	w.Markers = markers
	for _, change := range replayed {
		w.backlog = append(w.backlog, queued{Change: change})
	}
	w.Replayed = len(w.backlog)
	signal(w.ready)
	return w, nil
}

func (m *Mirror) replayLocked(span Span, since int64, organization string) ([]Change, error) {
	at := m.Root.Parse(span.Key)
	logs := logsOf(at, organization)
	if floor := m.history.floor(at, logs, m.collectionLocked(at)); since < floor {
		return nil, fmt.Errorf("%w: %d (%d)", ErrExpired, since, floor)
	}
	return m.history.after(since, logs, span), nil
}

// Replay returns the changes that came from the history, and leaves them to be taken. Call it before Take.
func (w *Watcher) Replay() (changes []Change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, next := range w.backlog[:min(w.Replayed, len(w.backlog))] {
		changes = append(changes, next.Change)
	}
	return changes
}

// ListAndWatch returns the spans' records, and a watcher of what happens to them next. The mirror must have loaded.
func (m *Mirror) ListAndWatch(audience Audience, spans ...Span) (records []*Record, _ *Watcher, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, err := m.startOfLocked(audience.Lifetime); err != nil {
		return nil, nil, err
	}
	w := m.addWatcherLocked(spans, m.Revision(), audience)
	if audience.Circle.Name != "" {
		w.Markers = m.markersLocked(audience.Circle)
		records, _ = m.listPartsLocked(spans[0], w.Markers, m.Revision(), "") // The present has not expired.
		spans = spans[1:]
	}
	for _, span := range spans {
		records = append(records, m.listLocked(span)...)
	}
	return records, w, nil
}

func (m *Mirror) addWatcherLocked(spans []Span, since int64, audience Audience) *Watcher {
	w := &Watcher{Since: since, mirror: m, spans: spans, ready: make(chan struct{}, 1), Audience: audience}
	if key := audience.Lifetime.Key; key != "" {
		if m.mortal[key] == nil {
			m.mortal[key] = sets.New[*Watcher]()
		}
		m.mortal[key].Insert(w)
	}
	if w.Circle.Name != "" {
		m.circleLocked(w.Circle.Name).watchers.Insert(w)
	}
	for c, key := range w.placesLocked {
		if c.watchers[key] == nil {
			c.watchers[key] = map[*Watcher]struct{}{}
		}
		c.watchers[key][w] = struct{}{}
	}
	return w
}

// placesLocked yields each collection in which the watcher is filed, and under which key.
func (w *Watcher) placesLocked(yield func(*collection, string) bool) {
	for i, span := range w.spans {
		at := w.mirror.Root.Parse(span.Key)
		keys := []string{at.Segment}
		if i == 0 && w.Circle.Name != "" {
			keys[0] = watchersKey(w.Circle.Name)
		}
		if i == 0 && w.Circle.Host != "" {
			keys = append(keys, w.Circle.Host)
		}
		for _, key := range keys {
			if !yield(w.mirror.collectionLocked(at), key) {
				return
			}
		}
	}
}

// Stop lets go of the watcher.
func (w *Watcher) Stop() {
	m := w.mirror
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.mortal[w.Lifetime.Key].Delete(w).Len() == 0 {
		delete(m.mortal, w.Lifetime.Key)
	}
	if w.Circle.Name != "" {
		m.circles[w.Circle.Name].watchers.Delete(w)
	}
	for c, key := range w.placesLocked {
		delete(c.watchers[key], w)
		if len(c.watchers[key]) == 0 {
			delete(c.watchers, key)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dropFrom(0)
}

// Ready is signalled when Take may have something new.
func (w *Watcher) Ready() <-chan struct{} { return w.ready }

// Take returns the next few changes, and a revision up to which there were no others. Ready is signalled if there are more.
// With an error these are the last, and the revision means nothing.
func (w *Watcher) Take() (changes []Change, upTo int64, err error) {
	// Read first, as the mirror moves its revision only after it has handed out the changes.
	upTo = w.mirror.Revision()
	w.mu.Lock()
	defer w.mu.Unlock()
	var taken int64
	for i, next := range w.backlog {
		if taken > smallBacklog && next.Revision > changes[i-1].Revision {
			clear(w.backlog[:i])
			w.backlog = w.backlog[i:]
			signal(w.ready)
			return changes, changes[i-1].Revision, nil
		}
		changes, taken = append(changes, next.Change), taken+next.cost()
		w.settle(next)
	}
	w.backlog = nil
	return changes, upTo, w.ended
}

// IsTenantTooSlow reports whether the watcher is a tenant's, and has been ended for falling behind.
func (w *Watcher) IsTenantTooSlow() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.Payer != budget.Backlog{} && errors.Is(w.ended, ErrTooSlow)
}

// settle stops counting a change that is leaving the backlog.
func (w *Watcher) settle(leaving queued) {
	w.bytes -= leaving.bytes
	if leaving.charge != nil && leaving.charge.holders.Add(-1) == 0 {
		w.Payer.Add(-leaving.bytes)
	}
}

func (w *Watcher) dropFrom(first int) {
	for _, dropped := range w.backlog[first:] {
		w.settle(dropped)
	}
	w.backlog = slices.Clone(w.backlog[:first])
}

// offer takes the organization whose change it is, if that is known.
func (c *collection) offer(at keys.Location, change Change, organization string) {
	charges := map[budget.Backlog]*charge{}
	for w := range c.watchers[""] {
		// Every organization watches the one collection of Projects, and must not pay for the others' changes.
		if own := w.organization(); own == "" || organization == "" || own == organization {
			w.offer(change, charges)
		}
	}
	if at.Segment != "" {
		for w := range c.watchers[at.Segment] {
			w.offer(change, charges)
		}
	}
}

func (w *Watcher) offer(change Change, charges map[budget.Backlog]*charge) {
	if slices.ContainsFunc(w.spans, func(s Span) bool { return s.contains(change.Key()) }) {
		w.enqueue(change, charges)
	}
}

func (w *Watcher) enqueue(change Change, charges map[budget.Backlog]*charge) {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer signal(w.ready)
	if w.ended != nil {
		return
	}
	next := queued{Change: change, bytes: change.cost()}
	if len(w.backlog) > 0 {
		next.charge = w.chargeFor(next, charges)
	}
	isTooFarBehind := w.bytes > maxBacklog
	isOverBudget := w.bytes > smallBacklog && next.charge != nil && next.charge.isOver
	w.backlog, w.bytes = append(w.backlog, next), w.bytes+next.bytes
	if !isTooFarBehind && !isOverBudget {
		return
	}
	// A client resumes after a revision, so it must get all of one or none of it. It may have had part of the first.
	if later := slices.IndexFunc(w.backlog, func(q queued) bool { return q.Revision > w.backlog[0].Revision }); later >= 0 {
		w.ended = ErrTooSlow
		w.dropFrom(later)
		if isOverBudget {
			w.Payer.CountDropped()
		}
	}
}

func (w *Watcher) chargeFor(next queued, charges map[budget.Backlog]*charge) *charge {
	shared := charges[w.Payer]
	if shared == nil {
		shared = &charge{}
		charges[w.Payer] = shared
	}
	if shared.holders.Add(1) == 1 {
		shared.isOver = w.Payer.Add(next.bytes)
	}
	return shared
}

// expireWatchers spares the server's own, if the mirror has the old values that it must tell them of.
func (c *collection) expireWatchers() {
	for _, watchers := range c.watchers {
		for w := range watchers {
			if !w.IsServer || !c.held {
				w.end(ErrExpired)
			}
		}
	}
}

func (w *Watcher) end(reason error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended = cmp.Or(w.ended, reason)
	signal(w.ready)
}
