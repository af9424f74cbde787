package lanes

import (
	"context"
	"slices"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
)

type place int

const (
	outside place = iota
	inside
	// calling has stepped out to call a webhook, and returning waits to get back in.
	calling
	returning
)

// visit is one request's passage through a lane.
type visit struct {
	identity
	lanes *Lanes
	ctx   context.Context
	// returns is true if the plugins may look something up again after a webhook has answered.
	returns bool
	lost    error

	// The lock of Lanes guards these.
	lane  *lane
	place place
}

type visitKey struct{}

func (v *visit) enter() error {
	for {
		vacated := v.tryEnter()
		if vacated == nil {
			return nil
		}
		resume := request.Pause(v.ctx)
		select {
		case <-vacated:
			resume()
		case <-v.ctx.Done():
			resume()
			return apistatus.Unavailable("admission is busy with other namespaces named %q", v.namespace)
		}
	}
}

// tryEnter returns nil once the visit is inside a lane, and otherwise a channel to wait on.
func (v *visit) tryEnter() (vacated <-chan struct{}) {
	l := v.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	if v.lane == nil {
		v.lane = l.choose(v)
	}
	if v.lane != nil {
		v.lane.visits[v] = struct{}{}
		v.place = returning
		if !v.lane.hasConflict(v, inside) {
			v.place = inside
			return nil
		}
	}
	if l.vacated == nil {
		l.vacated = make(chan struct{})
	}
	return l.vacated
}

// choose prefers a lane where the visit will be in nobody's way when they return. It never goes ahead of one who waits.
func (l *Lanes) choose(v *visit) (usable *lane) {
	for _, candidate := range l.lanes {
		switch {
		case candidate.hasConflict(v, inside, returning):
		case !candidate.hasConflict(v, calling):
			return candidate
		case usable == nil || len(candidate.visits) < len(usable.visits):
			usable = candidate
		}
	}
	if len(l.lanes) < maxLanes {
		return l.addLane()
	}
	return usable
}

func (l *lane) hasConflict(v *visit, places ...place) bool {
	for other := range l.visits {
		if slices.Contains(places, other.place) && other.conflictsWith(v.identity) {
			return true
		}
	}
	return false
}

func (v *visit) leave() { v.moveTo(outside) }

func (v *visit) moveTo(to place) {
	l := v.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	v.place = to
	if to == outside && v.lane != nil {
		delete(v.lane.visits, v)
	}
	if l.vacated != nil {
		close(l.vacated)
		l.vacated = nil
	}
}
