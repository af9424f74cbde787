package budget

import (
	"container/list"
	"context"
	"time"

	"github.com/tenantplane/tenantplane/internal/metrics"
)

// maxMemoryWait is as long as upstream lets a request queue.
const maxMemoryWait = 15 * time.Second

// free is what a request may hold without being counted. So a small one never waits behind its tenant's large ones.
var free = Limits{RequestBytes: 256 << 10, WatchBytes: 64 << 10}

// holding is one request's memory of one kind.
type holding struct {
	// bytes includes what is free, and counted does not.
	bytes, counted int64
	// kept is room that the request keeps for its next round, while it uses less.
	kept int64
	// ownPlace and groupPlace are in the accounts' holders, while it counts or waits.
	ownPlace, groupPlace *list.Element
	granted              chan struct{} // Nil unless it waits.
}

func (h *holding) wanted() int64 { return max(h.bytes, h.kept) }

// InRounds is for a request that frees all its memory and then needs as much again. Each call of nextRound frees what
// has been held since InRounds, and keeps the room, so that an answer which has begun does not wait behind others.
func (r *Request) InRounds() (nextRound func()) {
	if !r.IsCharged() {
		return func() {}
	}
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	h := r.holdingOf(RequestBytes)
	before := h.bytes
	return func() {
		r.book.mu.Lock()
		defer r.book.mu.Unlock()
		if !r.closed {
			h.bytes, h.kept = before, h.wanted()
		}
	}
}

// Hold reserves memory that the request is about to use, until Release or the end of the request.
//
// It waits while the tenant has no room. The tenant's oldest request never waits, so an answer
// that is larger than the whole budget is still served, alone.
func (r *Request) Hold(ctx context.Context, bytes int64) error {
	if !r.IsCharged() {
		return nil
	}
	return r.hold(ctx, RequestBytes, bytes)
}

// Release gives back memory early.
func (r *Request) Release(bytes int64) {
	if r.IsCharged() {
		r.book.mu.Lock()
		defer r.book.mu.Unlock()
		r.resize(RequestBytes, -bytes)
	}
}

func (r *Request) hold(ctx context.Context, kind Kind, bytes int64) error {
	granted, err := r.askForMemory(kind, bytes)
	if granted == nil {
		return err
	}
	metrics.BudgetWaits.WithLabelValues(kind.String()).Inc()
	defer r.StandAside(ctx)()
	select {
	case <-granted:
		return nil
	case <-time.After(r.patienceFor(kind)):
	case <-ctx.Done():
	}
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	share, _ := r.lacksRoom(kind)
	r.resize(kind, -bytes)
	return r.refuseLocked(kind.String(), r.overLimit(kind, share, 0))
}

// patienceFor lets a watch outwait the stalled ones, which are cut off in the end.
func (r *Request) patienceFor(kind Kind) time.Duration {
	if kind == WatchBytes {
		return 4 * maxMemoryWait
	}
	return maxMemoryWait
}

// askForMemory returns a channel to wait on, unless it can answer at once.
func (r *Request) askForMemory(kind Kind, bytes int64) (granted <-chan struct{}, refusal error) {
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	if r.trusted || r.closed {
		return nil, nil
	}
	h := r.holdingOf(kind)
	if h.bytes+bytes > max(free[kind], h.kept) && !r.frees && (h.counted == 0 || (h.bytes+bytes)/recheckEvery != h.bytes/recheckEvery) {
		if err := r.checkServerHasMemory(bytes); err != nil {
			return nil, err
		}
	}
	r.resize(kind, bytes)
	if h.counted >= h.bytes-free[kind] {
		return nil, nil
	}
	if kind == WatchBytes {
		r.crowdOutWatches()
	}
	if h.granted == nil {
		h.granted = make(chan struct{})
	}
	return h.granted, nil
}

func (r *Request) holdingOf(kind Kind) *holding {
	if r.memory[kind] == nil {
		r.memory[kind] = &holding{}
	}
	return r.memory[kind]
}

func (r *Request) dropMemory(kind Kind) {
	if h := r.memory[kind]; h != nil {
		h.kept = 0
		r.resize(kind, -h.bytes)
	}
}

// resize changes what the request wants, and counts that if there is room. It is called with the lock held.
func (r *Request) resize(kind Kind, by int64) {
	h := r.holdingOf(kind)
	h.bytes = max(0, h.bytes+by)
	ownHolders, groupHolders := &r.own.holders[kind], &r.own.group.holders[kind]
	if h.bytes > free[kind] && h.ownPlace == nil {
		h.ownPlace, h.groupPlace = ownHolders.PushBack(r), groupHolders.PushBack(r)
	}
	if h.ownPlace == nil {
		return
	}
	r.grantIfRoom(kind)
	if h.wanted() <= free[kind] {
		ownHolders.Remove(h.ownPlace)
		groupHolders.Remove(h.groupPlace)
		h.ownPlace, h.groupPlace = nil, nil
	}
	if by < 0 {
		r.own.group.grantWaiting(kind)
	}
}

func (a *account) grantWaiting(kind Kind) {
	for place := a.holders[kind].Front(); place != nil; place = place.Next() {
		if r := place.Value.(*Request); r.memory[kind].granted != nil {
			r.grantIfRoom(kind)
		}
	}
}

func (r *Request) grantIfRoom(kind Kind) {
	if _, lacks := r.lacksRoom(kind); !lacks {
		r.grant(kind)
	}
}

func (r *Request) grant(kind Kind) {
	h, more := r.memory[kind], r.uncounted(kind)
	h.counted += more
	r.own.use(kind, more)
	r.own.group.peak = max(r.own.group.peak, r.own.group.memory())
	if h.granted != nil {
		close(h.granted)
		h.granted = nil
	}
}

func (r *Request) uncounted(kind Kind) int64 {
	return max(0, r.memory[kind].wanted()-free[kind]) - r.memory[kind].counted
}

// lacksRoom returns the share that cannot take what the request wants, or else the project's.
func (r *Request) lacksRoom(kind Kind) (Share, bool) {
	h, more := r.memory[kind], r.uncounted(kind)
	switch {
	case more <= 0, h.groupPlace == nil:
		return r.payer.Own, false
	case r.own.inUse[kind]+more > r.payer.Own.Limits[kind] && r.own.holders[kind].Front() != h.ownPlace:
		return r.payer.Own, true
	case r.own.group.holders[kind].Front() == h.groupPlace:
		return r.payer.Own, false
	}
	// The organization's oldest request may be far past the limit by itself. It counts only up to that.
	oldest := r.own.group.holders[kind].Front().Value.(*Request).memory[kind].counted
	inGroup := r.own.group.inUse[kind] - max(0, oldest-r.payer.Group.Limits[kind])
	if inGroup+more > r.groupLimit(kind, r.own.inUse[kind]+more) {
		return r.payer.Group, true
	}
	return r.payer.Own, false
}
