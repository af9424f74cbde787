package budget

import (
	"cmp"
	"container/list"
	"runtime/metrics"
	"slices"
	"time"
)

// Every method in this file, but for the watchdog, is called with the book's lock held.

const (
	// turnLength is how long a request computes before it lets others go first.
	turnLength = 2 * time.Millisecond
	// startEvery keeps a project's long requests from shutting out its new ones.
	startEvery = 20 * time.Millisecond
	// activeFor is how long one tenant's request holds the others to their limits. It outlasts
	// the two seconds between a leader's renewals.
	activeFor = 3 * time.Second

	// Some waits cannot pause, such as the one for a conversion webhook, which upstream calls with no context.
	// The watchdog takes a turn back after watchdogEvery if nothing at all is computing, and after longestTurn regardless.
	watchdogEvery = 5 * time.Millisecond
	longestTurn   = 10 * time.Second
)

// activity knows whether anyone but a given account has asked for a turn lately.
type activity struct {
	latest            *account
	latestAt, otherAt time.Time
}

func (a *activity) note(asker *account, now time.Time) {
	if asker != a.latest {
		a.latest, a.otherAt = asker, a.latestAt
	}
	a.latestAt = now
}

func (a *activity) hasOtherThan(asker *account, now time.Time) bool {
	if asker == a.latest {
		return now.Sub(a.otherAt) < activeFor
	}
	return now.Sub(a.latestAt) < activeFor
}

// ask gives a request a turn, or else a place in a queue.
func (b *Book) ask(r *Request, queue *list.List, now time.Time) {
	if r.inTenant {
		b.active.note(r.own.group, now)
		r.own.group.active.note(r.own, now)
	}
	if r.place == nil {
		r.queue, r.place = queue, queue.PushBack(r)
		b.queued[r.own] = struct{}{}
	}
	b.dispatch(now)
}

func (b *Book) dequeue(r *Request) {
	if r.place == nil {
		return
	}
	r.queue.Remove(r.place)
	r.queue, r.place = nil, nil
	if !r.own.hasQueue() {
		delete(b.queued, r.own)
	}
	if r.dequeued != nil {
		close(r.dequeued)
		r.dequeued = nil
	}
}

func (a *account) hasQueue() bool { return a.starting.Len()+a.resuming.Len() > 0 }

func (b *Book) startingIn(group *account) (requests int) {
	for own := range b.queued {
		if own.group == group {
			requests += own.starting.Len()
		}
	}
	return requests
}

// dispatch hands out every turn that can be given now.
func (b *Book) dispatch(now time.Time) {
	for len(b.queued) > 0 {
		r := b.next(now)
		if r == nil {
			b.armWatchdog()
			return
		}
		if r.queue == &r.own.starting {
			r.inProgress, r.own.lastStart = r.own, now
			r.own.use(Requests, 1)
		}
		b.dequeue(r)
		b.beginTurn(r, now)
	}
}

// next picks the organization that has computed least lately, and then its project that has.
func (b *Book) next(now time.Time) (best *Request) {
	for own := range b.queued {
		if best != nil && cmp.Or(cmp.Compare(own.group.used, best.own.group.used), cmp.Compare(own.used, best.own.used)) > 0 {
			continue
		}
		if r := own.firstInLine(now); r != nil && b.mayCompute(r, now) {
			best = r
		}
	}
	return best
}

// firstInLine finishes what has been started before it starts more, since each request in progress is work for etcd too.
func (a *account) firstInLine(now time.Time) (first *Request) {
	if front := a.resuming.Front(); front != nil {
		first = front.Value.(*Request)
	}
	if front := a.starting.Front(); front != nil {
		if r := front.Value.(*Request); r.hasRoomToStart() && (first == nil || now.Sub(a.lastStart) >= startEvery) {
			return r
		}
	}
	return first
}

func (r *Request) hasRoomToStart() bool {
	own, group := r.own.inUse[Requests], r.own.group.inUse[Requests]
	return own < r.payer.Own.Limits[Requests] && group < r.groupLimit(Requests, own+1)
}

func (b *Book) mayCompute(r *Request, now time.Time) bool {
	own, group := r.own, r.own.group
	amongStrangers := b.active.hasOtherThan(group, now)
	switch {
	case !amongStrangers && !group.active.hasOtherThan(own, now):
		return true
	case own.inUse[Turns] >= r.payer.Own.Limits[Turns], amongStrangers && group.inUse[Turns] >= r.payer.Group.Limits[Turns]:
		return false
	}
	// A turn cannot be interrupted. So that a light tenant need not wait for a far heavier one's, those do not count.
	var rivals int64
	for _, other := range b.computing {
		if other.own.group == group || other.own.group.used+now.Sub(other.turnSince) <= 2*group.used+turnLength {
			rivals++
		}
	}
	return rivals < max(b.cores, r.payer.Group.Limits[Turns])
}

func (b *Book) beginTurn(r *Request, now time.Time) {
	r.turnSince = now
	r.own.use(Turns, 1)
	b.computing = append(b.computing, r)
}

func (b *Book) endTurn(r *Request, now time.Time) {
	if !r.hasTurn() {
		return
	}
	took := now.Sub(r.turnSince)
	r.turnSince = time.Time{}
	r.own.use(Turns, -1)
	r.own.used += took
	r.own.group.used += took
	r.countLocked(Tally{CPUSeconds: took.Seconds()})
	b.computing = slices.DeleteFunc(b.computing, func(other *Request) bool { return other == r })
}

func (b *Book) armWatchdog() {
	if !b.watchdogArmed {
		b.watchdogArmed = true
		time.AfterFunc(watchdogEvery, b.watchdog)
	}
}

func (b *Book) watchdog() {
	allowed := longestTurn
	if b.nothingRuns() {
		allowed = watchdogEvery
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	for _, r := range slices.Clone(b.computing) {
		if now.Sub(r.turnSince) >= allowed {
			b.endTurn(r, now)
		}
	}
	b.watchdogArmed = false
	b.dispatch(now)
}

// nothingRuns reports whether the caller is the only goroutine that wants a processor.
func nothingRuns() bool {
	return sumOf("/sched/goroutines/running:goroutines", "/sched/goroutines/runnable:goroutines") <= 1
}

func sumOf(first, second string) int64 {
	samples := []metrics.Sample{{Name: first}, {Name: second}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}
