package budget

import (
	"context"
	"time"
)

const (
	// refusalEvery is the pace of an organization's refused bodies, and maxRefusalWait the longest that one waits for it.
	refusalEvery   = 10 * time.Millisecond
	maxRefusalWait = time.Second
)

// RefuseBody counts a body that is refused, and delays the answer if its organization sends such bodies in a loop.
// Receiving one costs the server far more than the turn that refuses it, so turns alone would not slow the loop.
func (r *Request) RefuseBody(ctx context.Context) {
	r.CountRefusal("body")
	if !r.IsCharged() {
		return
	}
	r.book.mu.Lock()
	delay := r.own.group.nextRefusal(time.Now())
	r.book.mu.Unlock()
	if delay > 0 {
		defer r.StandAside(ctx)()
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
}

func (a *account) nextRefusal(now time.Time) (delay time.Duration) {
	delay = min(max(a.refusedUntil.Sub(now), 0), maxRefusalWait)
	a.refusedUntil = now.Add(delay + refusalEvery)
	return delay
}
