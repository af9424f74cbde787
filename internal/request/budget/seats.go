package budget

import "context"

// A seat is upstream's: a share of --max-requests-inflight. Upstream hands out only those that come free, so
// one tenant's slow requests could keep them all. Here a request may give its seat up, and go on without one.

// Sit notes that the request has a seat. It calls leave once, to give the seat up.
func (r *Request) Sit(leave func()) {
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	r.leaveSeat = leave
	r.book.seated[r] = struct{}{}
}

// StandAside is Pause for a wait that is the tenant's own doing. The request also gives up its seat.
func (r *Request) StandAside(ctx context.Context) (resume func()) {
	if r.IsCharged() {
		r.giveUpSeat()
	}
	return r.Pause(ctx)
}

func (r *Request) giveUpSeat() {
	r.book.mu.Lock()
	leave := r.leaveSeat
	r.leaveSeat = nil
	delete(r.book.seated, r)
	r.book.mu.Unlock()
	if leave != nil {
		leave()
	}
}

// ClaimSeat makes the busiest tenant with a seat give up all of its, if it is busier than this request's.
// It reports whether any did.
func (r *Request) ClaimSeat() bool {
	var leaving []*Request
	r.book.mu.Lock()
	busiest := r.own
	for other := range r.book.seated {
		if other.own.isBusierThan(busiest) {
			busiest = other.own
		}
	}
	for other := range r.book.seated {
		if other.own == busiest && busiest != r.own || other.own.group == busiest.group && busiest.group != r.own.group {
			leaving = append(leaving, other)
		}
	}
	r.book.mu.Unlock()
	for _, other := range leaving {
		other.giveUpSeat()
	}
	return len(leaving) > 0
}

// isBusierThan compares organizations first, and then the projects of one.
func (a *account) isBusierThan(other *account) bool {
	if a.group != other.group {
		return a.group.inUse[Requests] > other.group.inUse[Requests]
	}
	return a.inUse[Requests] > other.inUse[Requests]
}
