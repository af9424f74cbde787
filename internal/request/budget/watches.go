package budget

import (
	"context"

	"github.com/tenantplane/tenantplane/internal/metrics"
)

const (
	// assuredWatches are open to every project, however many the rest of its organization has.
	assuredWatches = 10
	// manyWatches make another count as a large request, when the server is short of memory.
	manyWatches = 100
)

// OpenWatch counts a long-running request until it is closed, or refuses it.
//
// A watch of the platform's is not counted against the organization, since one controller may follow all of its projects.
func (r *Request) OpenWatch(isPlatforms bool) error {
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	if r.own == nil || r.trusted || r.closed {
		return nil
	}
	own, group := r.own, r.own.group
	switch {
	case own.inUse[Watches] >= r.payer.Own.Limits[Watches]:
		return r.refuseLocked(Watches.String(), r.overLimit(Watches, r.payer.Own, 0))
	case isPlatforms:
		group.platformWatches++
	case own.inUse[Watches] >= assuredWatches && group.inUse[Watches]-group.platformWatches >= r.payer.Group.Limits[Watches]:
		return r.refuseLocked(Watches.String(), r.overLimit(Watches, r.payer.Group, 0))
	case group.inUse[Watches] >= manyWatches:
		if err := r.checkServerHasMemory(bytesPerWatch); err != nil {
			return err
		}
	}
	r.watch = &openWatch{isPlatforms: isPlatforms, crowdedOut: make(chan struct{})}
	own.use(Watches, 1)
	own.count(Tally{WatchesOpened: 1})
	return nil
}

type openWatch struct {
	isPlatforms bool
	// crowdedOut is closed when the watch should end, to free its buffers.
	crowdedOut   chan struct{}
	isCrowdedOut bool
}

func (r *Request) closeWatch() {
	if r.watch == nil {
		return
	}
	r.own.use(Watches, -1)
	if r.watch.isPlatforms {
		r.own.group.platformWatches--
	}
}

// Upstream's encoder never shrinks its buffers, so a watch keeps the memory of its largest event until it ends.
// When a tenant has no room for more, the watches that keep any are asked to end, and their clients resume.

// AwaitBuffers waits until a watch's buffers may be this large.
func (r *Request) AwaitBuffers(ctx context.Context, bytes int64) error {
	if !r.IsCharged() || bytes <= free[WatchBytes] {
		return nil
	}
	r.book.mu.Lock()
	more := bytes - r.holdingOf(WatchBytes).bytes
	r.book.mu.Unlock()
	if more <= 0 {
		return nil
	}
	return r.hold(ctx, WatchBytes, more)
}

// CountBuffers is AwaitBuffers for a watch that must not wait, because others wait for it.
func (r *Request) CountBuffers(bytes int64) {
	if !r.IsCharged() || bytes <= free[WatchBytes] {
		return
	}
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	if r.trusted || r.closed {
		return
	}
	r.resize(WatchBytes, max(0, bytes-r.holdingOf(WatchBytes).bytes))
	if r.uncounted(WatchBytes) > 0 {
		r.crowdOutWatches()
		r.grant(WatchBytes)
	}
}

// CrowdedOut returns a channel that is closed when a watch should end.
func (r *Request) CrowdedOut() <-chan struct{} {
	if r.IsCharged() && r.watch != nil {
		return r.watch.crowdedOut
	}
	return nil
}

// crowdOutWatches includes those that are still waiting for room, since others may be waiting behind them.
func (r *Request) crowdOutWatches() {
	full := r.own
	if share, _ := r.lacksRoom(WatchBytes); share != r.payer.Own {
		full = r.own.group
	}
	for place := full.holders[WatchBytes].Front(); place != nil; place = place.Next() {
		if watch := place.Value.(*Request).watch; watch != nil && !watch.isCrowdedOut {
			watch.isCrowdedOut = true
			close(watch.crowdedOut)
		}
	}
}

// Backlog is charged for the events that wait for a tenant's watches. The backlogs of one
// project are equal, so that an event which several of them hold can be charged once.
type Backlog struct {
	book                 *Book
	own                  *account
	ownLimit, groupLimit int64
}

// Backlog returns the backlog of a request's tenant. The zero Backlog has no limit.
func (r *Request) Backlog() Backlog {
	if !r.IsCharged() || r.watch == nil {
		return Backlog{}
	}
	return Backlog{book: r.book, own: r.own, ownLimit: r.payer.Own.Limits[WatchBytes], groupLimit: r.payer.Group.Limits[WatchBytes]}
}

// Add charges bytes, or gives them back. It never waits, and reports whether the tenant is now over its limit.
func (q Backlog) Add(bytes int64) (isOver bool) {
	if q.book == nil {
		return false
	}
	q.book.mu.Lock()
	defer q.book.mu.Unlock()
	q.own.use(WatchBytes, bytes)
	if bytes < 0 {
		q.own.group.grantWaiting(WatchBytes)
	}
	return q.own.inUse[WatchBytes] > q.ownLimit || q.own.group.inUse[WatchBytes] > q.groupLimit
}

// CountDropped notes that a watch was ended because its tenant was over the limit.
func (q Backlog) CountDropped() {
	metrics.BudgetRefusals.WithLabelValues(WatchBytes.String()).Inc()
	q.book.mu.Lock()
	defer q.book.mu.Unlock()
	q.own.count(Tally{Refusals: 1})
}
