package fairness

import (
	"cmp"
	"context"
	"iter"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/util/flowcontrol"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing"
	flowrequest "k8s.io/apiserver/pkg/util/flowcontrol/request"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// Upstream's rates: a seat for each 100 kB listed, and one for each ten watchers told.
	bytesPerSeat   = 100_000
	watchesPerSeat = 10
	maxSeats       = 10

	// A request that has queued for firstClaim claims a busier tenant's seats. It tries again at growing intervals.
	firstClaim = time.Millisecond
	lastClaim  = 100 * time.Millisecond
)

// takeSeat reports whether queue gave the request a seat. Upstream holds a seat for as long as the
// function that it calls runs, so that runs as a coroutine, which the request can end early.
func takeSeat(ctx context.Context, r *budget.Request, queue func(seated func())) bool {
	sit, leave := iter.Pull(func(yield func(struct{}) bool) {
		queue(func() { yield(struct{}{}) })
	})
	stopClaiming := claimSeats(ctx, r)
	_, seated := sit()
	if seated {
		r.Sit(leave)
	}
	stopClaiming()
	return seated
}

// claimSeats does nothing for a request that gets its seat at once.
func claimSeats(ctx context.Context, r *budget.Request) (stop func()) {
	var (
		mu      sync.Mutex
		timer   *time.Timer
		resume  func()
		stopped bool
	)
	interval := firstClaim
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(interval, func() {
		mu.Lock()
		defer mu.Unlock()
		if stopped {
			return
		}
		if resume == nil {
			resume = request.Pause(ctx)
		}
		if !r.ClaimSeat() {
			interval = min(2*interval, lastClaim)
		}
		timer.Reset(interval)
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		stopped = true
		timer.Stop()
		if resume != nil {
			resume()
		}
	}
}

// estimate charges a request for its own tenant's objects and watchers. Upstream would count every tenant's.
// It would also keep a write's seats while the watchers are told, where here they take turns for that.
func (c *Controller) estimate(s scope.Scope, info *apirequest.RequestInfo) flowrequest.WorkEstimate {
	work := flowrequest.WorkEstimate{InitialSeats: 1}
	if isWrite(info) {
		work.FinalSeats = uint64(min(c.Watchers(s, resourceOf(info))/watchesPerSeat, maxSeats))
	} else if info.Verb != "get" && info.Name == "" {
		stored, _ := c.Usage.Totals(s, resourceOf(info))
		work.InitialSeats = uint64(min(1+stored.Bytes/bytesPerSeat, maxSeats))
	}
	return work
}

// RegisterWatch keeps projects' watchers off the bill of the platform's writes.
func (c *Controller) RegisterWatch(req *http.Request) flowcontrol.ForgetWatchFunc {
	if request.Scope(req.Context()).Type == scope.Project {
		return nil
	}
	forget := c.Interface.RegisterWatch(req)
	if forget == nil {
		return nil
	}
	return func() { request.Finally(req.Context(), forget) }
}

// plainSeatWait is long enough to claim a seat. Upstream's own limit would refuse at once.
const plainSeatWait = time.Second

// PlainSeats stands in for API Priority and Fairness where that is turned off. It has a seat for
// each of --max-requests-inflight and --max-mutating-requests-inflight. Zero is no limit.
func PlainSeats(reads, writes int) flowcontrol.Interface {
	seats := func(count int) *semaphore.Weighted {
		return semaphore.NewWeighted(cmp.Or(int64(count), limits.Unlimited))
	}
	return plainSeats{reads: seats(reads), writes: seats(writes)}
}

type plainSeats struct {
	// The chain calls only the methods below.
	flowcontrol.Interface
	reads, writes *semaphore.Weighted
}

func (p plainSeats) Handle(
	ctx context.Context, digest flowcontrol.RequestDigest, note noteFunc, _ func() flowrequest.WorkEstimate, _ fairqueuing.QueueNoteFn, execute func(),
) {
	seats := p.reads
	if isWrite(digest.RequestInfo) {
		seats = p.writes
	}
	if digest.RequestInfo.Verb != "watch" && !tenants.IsMaster(digest.User) {
		ctx, cancel := context.WithTimeout(ctx, plainSeatWait)
		defer cancel()
		if seats.Acquire(ctx, 1) != nil {
			noteUnclassified(note)
			return
		}
		defer seats.Release(1)
	}
	execute()
}

func (plainSeats) RegisterWatch(*http.Request) flowcontrol.ForgetWatchFunc { return nil }

func (plainSeats) GetInterestedWatchCount(*apirequest.RequestInfo) int { return 0 }

func (plainSeats) GetMaxSeats(string) uint64 { return 1 }
