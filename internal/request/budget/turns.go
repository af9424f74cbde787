package budget

import (
	"container/list"
	"context"
	"time"

	"github.com/tenantplane/tenantplane/internal/metrics"
)

// Go cannot say how much processor time a goroutine has used. So a request takes a turn to compute, gives it
// back whenever it waits for something, and its tenant is charged for the time between. scheduler.go hands turns out.

const (
	// maxStarting bounds how many of a project's requests wait to start. Its organization may have twice as many.
	maxStarting = 1000
	// A write whose client has gone may be computing outside storage, where nothing keeps it. So it is kept until it
	// is next heard from: for abandonedFor at most, and a second more for each MiB that it holds.
	abandonedFor = 100 * time.Millisecond
)

// Start waits for a request's first turn, and for a place among its tenant's requests in progress.
// Unless it returns a refusal, the caller must call Finish.
func (r *Request) Start(ctx context.Context) error {
	b := r.book
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case r.closed:
		return context.Canceled
	case r.payer.IsServer:
	case r.own.starting.Len() >= maxStarting, len(b.queued) > 0 && b.startingIn(r.own.group) >= 2*maxStarting:
		return r.refuseToStart()
	}
	r.working++
	queue := &r.own.starting
	if r.payer.IsServer {
		queue = &r.own.resuming
	}
	if r.awaitTurn(ctx, queue) != nil && r.place != nil {
		r.working--
		b.dequeue(r)
		return r.refuseToStart()
	}
	return nil
}

func (r *Request) refuseToStart() error {
	kind, share := Requests, r.payer.Own
	switch {
	case r.own.inUse[Requests] >= r.payer.Own.Limits[Requests]:
	case r.own.group.inUse[Requests] >= r.payer.Group.Limits[Requests]:
		share = r.payer.Group
	default:
		kind = Turns
	}
	return r.refuseLocked(kind.String(), r.overLimit(kind, share, 0))
}

// Finish undoes Start. A write is abandoned if its client went before it was done.
func (r *Request) Finish(abandoned bool) {
	r.giveUpSeat()
	b := r.book
	b.mu.Lock()
	defer b.mu.Unlock()
	if abandoned && r.hasTurn() {
		r.kept++
		mebibytes := r.holdingOf(RequestBytes).bytes >> 20
		r.abandoned = time.AfterFunc(min(abandonedFor+time.Duration(mebibytes)*time.Second, longestTurn), r.release)
	}
	r.finishing = true
	r.settle()
}

func (r *Request) finish() {
	if r.inProgress != nil {
		r.inProgress.use(Requests, -1)
		r.inProgress = nil
	}
	r.working--
	r.restIfIdle()
}

// Pause gives the request's turn back while it waits for something. The function that
// it returns waits for another turn, unless ctx has ended.
func (r *Request) Pause(ctx context.Context) (resume func()) {
	if !r.IsCharged() {
		return func() {}
	}
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	r.hear()
	r.paused++
	r.restIfIdle()
	return func() {
		r.book.mu.Lock()
		defer r.book.mu.Unlock()
		r.paused--
		r.carryOn(ctx)
	}
}

// Work takes a turn for something that a long-running request does after it has started, such as sending an event.
func (r *Request) Work(ctx context.Context) (done func()) {
	if !r.IsCharged() {
		return func() {}
	}
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	r.working++
	r.carryOn(ctx)
	return func() {
		r.book.mu.Lock()
		defer r.book.mu.Unlock()
		r.working--
		r.restIfIdle()
	}
}

// Delegate is Pause for a request that another server answers. Passing that answer on still takes turns, through Work.
func (r *Request) Delegate(ctx context.Context) (resume func()) {
	if !r.IsCharged() {
		return func() {}
	}
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	if r.watch != nil {
		return func() {} // It finishes starting by itself, and has no turn after that.
	}
	r.working--
	r.restIfIdle()
	return func() {
		r.book.mu.Lock()
		defer r.book.mu.Unlock()
		r.working++
		r.carryOn(ctx)
	}
}

// Yield lets others go first, if the request has had its turn for long enough. Call it in every long loop.
func (r *Request) Yield(ctx context.Context) {
	if r.IsCharged() {
		r.book.mu.Lock()
		defer r.book.mu.Unlock()
		r.hear()
		r.carryOn(ctx)
	}
}

// hear stops keeping a write that was abandoned. It is about to find that its context has ended.
func (r *Request) hear() {
	if r.abandoned != nil && r.abandoned.Stop() {
		r.kept--
		r.settle()
	}
}

func (r *Request) hasTurn() bool { return !r.turnSince.IsZero() }

func (r *Request) needsTurn() bool { return r.working > 0 && r.paused == 0 }

// restIfIdle is called with the lock held.
func (r *Request) restIfIdle() {
	now := time.Now()
	if !r.needsTurn() {
		r.book.endTurn(r, now)
		r.book.dequeue(r)
	}
	r.book.dispatch(now)
}

// carryOn is called with the lock held, and may let go of it for a while.
func (r *Request) carryOn(ctx context.Context) {
	if r.needsTurn() && !r.closed && ctx.Err() == nil && (!r.hasTurn() || time.Since(r.turnSince) > turnLength) {
		_ = r.awaitTurn(ctx, &r.own.resuming) // The caller's next step finds that ctx has ended.
	}
}

// awaitTurn is called with the lock held, and lets go of it while it waits.
func (r *Request) awaitTurn(ctx context.Context, queue *list.List) error {
	b, now := r.book, time.Now()
	b.endTurn(r, now)
	b.ask(r, queue, now)
	if r.hasTurn() {
		return nil
	}
	kind := Turns
	if queue == &r.own.starting && !r.hasRoomToStart() {
		kind = Requests
	}
	metrics.BudgetWaits.WithLabelValues(kind.String()).Inc()
	if r.dequeued == nil {
		r.dequeued = make(chan struct{})
	}
	dequeued := r.dequeued
	b.mu.Unlock()
	defer b.mu.Lock()
	r.giveUpSeat()
	select {
	case <-dequeued:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
