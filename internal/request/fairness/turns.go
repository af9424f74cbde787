package fairness

import (
	"context"
	"sync"
	"time"
)

const (
	// shortestTurn frees the slot of a request that is waiting on etcd, a webhook or a backend
	// rather than computing. It also lets a webhook call back into the same project.
	shortestTurn = 5 * time.Millisecond
	// contendedFor is how long one flow's request holds the others to their turns.
	contendedFor = time.Second
)

// turns limits how many requests one flow starts at once, while other flows are active.
// Upstream's queues act only when hundreds of seats are taken, and by then one flow has
// long since saturated a small machine.
type turns struct {
	slots *semaphores

	mu sync.Mutex
	// latest is the last flow to ask, and otherAt the last time that any other did.
	latest            string
	latestAt, otherAt time.Time
	// overdue counts each flow's requests that have outlasted their turn. Each lengthens the
	// flow's next turns, or requests that really are computing would pile up.
	overdue map[string]int
}

func newTurns(size int) *turns {
	return &turns{slots: newSemaphores(size), overdue: map[string]int{}}
}

// take waits for a turn. The caller must call done if ok.
func (t *turns) take(ctx context.Context, flow string) (done func(), ok bool) {
	if !t.isContended(flow) {
		return func() {}, true
	}
	release, ok := t.slots.acquire(ctx, flow)
	if !ok {
		return nil, false
	}
	release = sync.OnceFunc(release)
	timer := time.AfterFunc(t.length(flow), func() {
		t.addOverdue(flow, 1)
		release()
	})
	return func() {
		if !timer.Stop() {
			t.addOverdue(flow, -1)
		}
		release()
	}, true
}

func (t *turns) length(flow string) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A request that ends with its turn may be subtracted just before it is added.
	return shortestTurn * time.Duration(1+max(t.overdue[flow], 0))
}

func (t *turns) addOverdue(flow string, requests int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.overdue[flow] += requests
	if t.overdue[flow] == 0 {
		delete(t.overdue, flow)
	}
}

func (t *turns) isContended(flow string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if flow != t.latest {
		t.latest, t.otherAt = flow, t.latestAt
	}
	t.latestAt = time.Now()
	return t.latestAt.Sub(t.otherAt) < contendedFor
}
