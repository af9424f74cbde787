package fairness

import (
	"context"
	"sync"
	"time"
)

const (
	// maxTurn frees the slot of a request that is waiting on etcd, a webhook or a backend
	// rather than computing. It also lets a webhook call back into the same project.
	maxTurn = 5 * time.Millisecond
	// contendedFor is how long one project's request holds the others to their turns.
	contendedFor = time.Second
	maxWaiting   = 1000
)

// turns limits how many requests one project starts at once, while other projects are
// active. Upstream's queues act only when hundreds of seats are taken, and by then one
// flow has long since saturated a small machine.
type turns struct {
	slots int

	mu     sync.Mutex
	queues map[string]*queue // Only for projects with a request in flight.
	// latest is the last project to ask, and otherAt the last time that any other did.
	latest            string
	latestAt, otherAt time.Time
}

type queue struct {
	slots   chan struct{}
	holders int
}

func newTurns(slots int) *turns { return &turns{slots: slots, queues: map[string]*queue{}} }

// take waits for a turn. The caller must call done if ok.
func (t *turns) take(ctx context.Context, project string) (done func(), ok bool) {
	q, full := t.join(project)
	if q == nil {
		return func() {}, !full
	}
	select {
	case q.slots <- struct{}{}:
	case <-ctx.Done():
		t.leave(project, q)
		return nil, false
	}
	release := sync.OnceFunc(func() {
		<-q.slots
		t.leave(project, q)
	})
	timer := time.AfterFunc(maxTurn, release)
	return func() {
		timer.Stop()
		release()
	}, true
}

// join returns no queue if the project need not, or cannot, wait.
func (t *turns) join(project string) (q *queue, full bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if project != t.latest {
		t.latest, t.otherAt = project, t.latestAt
	}
	if t.latestAt = time.Now(); t.slots == 0 || t.latestAt.Sub(t.otherAt) > contendedFor {
		return nil, false
	}
	if q = t.queues[project]; q == nil {
		q = &queue{slots: make(chan struct{}, t.slots)}
		t.queues[project] = q
	}
	if q.holders >= maxWaiting {
		return nil, true
	}
	q.holders++
	return q, false
}

func (t *turns) leave(project string, q *queue) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if q.holders--; q.holders == 0 {
		delete(t.queues, project)
	}
}
