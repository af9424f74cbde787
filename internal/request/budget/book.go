package budget

import (
	"container/list"
	"context"
	"runtime"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// upkeepEvery is also the half-life of the processor time that decides whose turn it is.
	upkeepEvery = time.Second
	// forgetAfter is how long an account outlives its last request. By then its past use has faded.
	forgetAfter = 10 * time.Second
)

// Book holds the accounts of the tenants that are active. It keeps nothing for the others.
type Book struct {
	cores int64
	// nothingRuns and memoryInUse ask the Go runtime.
	nothingRuns func() bool
	memoryInUse func() int64
	memoryLimit int64

	// mu guards the rest, and every account and Request.
	mu     sync.Mutex
	groups map[scope.Scope]*account
	active activity
	// computing hold a turn, and seated hold a seat.
	computing []*Request
	seated    map[*Request]struct{}
	// queued are the accounts with a request that waits for a turn.
	queued        map[*account]struct{}
	watchdogArmed bool
	lastCollected time.Time
	top           table
}

// NewBook takes the memory that the process may use.
func NewBook(memoryLimit int64) *Book {
	for kind := range kindCount {
		// A series that starts at zero lets an alert see the first one.
		metrics.BudgetRefusals.WithLabelValues(kind.String()).Add(0)
		metrics.BudgetWaits.WithLabelValues(kind.String()).Add(0)
	}
	metrics.BudgetRefusals.WithLabelValues(serverMemory).Add(0)
	return &Book{
		cores: int64(runtime.GOMAXPROCS(0)), nothingRuns: nothingRuns, memoryInUse: memoryInUse, memoryLimit: memoryLimit,
		groups: map[scope.Scope]*account{}, queued: map[*account]struct{}{},
		seated: map[*Request]struct{}{},
	}
}

// account is what a project or a group is using.
type account struct {
	name scope.Scope
	// group is nil for a group's own account, which has members instead.
	group   *account
	members map[scope.Scope]*account
	active  activity // Of the members.

	// requests are charged to it now, and lastRequest is when the last one left.
	requests    int
	lastRequest time.Time
	// inUse leaves WriteRate at zero. paidUntil is when the bytes written so far will have been earned.
	inUse     Limits
	paidUntil time.Time
	// refusedUntil is when a group's next refused body may be answered.
	refusedUntil time.Time
	// platformWatches are those among a group's Watches that do not count against its limit.
	platformWatches int64
	// used is recent processor time, and peak is recent memory. Both fade.
	used time.Duration
	peak int64
	// stored is what a group had in the mirror at its last request.
	stored int64

	// starting wait for their first turn, and resuming for a later one.
	starting, resuming list.List
	lastStart          time.Time
	// holders have memory or wait for it, oldest first. Only the two kinds that count memory have any.
	holders [kindCount]list.List
	// tally has yet to be added to the table of the heaviest tenants.
	tally Tally
}

func (b *Book) accountOf(payer Payer) *account {
	group := b.groups[payer.Group.Name]
	if group == nil {
		group = &account{name: payer.Group.Name, members: map[scope.Scope]*account{}}
		b.groups[group.name] = group
	}
	own := group.members[payer.Own.Name]
	if own == nil {
		own = &account{name: payer.Own.Name, group: group}
		group.members[own.name] = own
	}
	return own
}

// use charges a member's account, and its group's.
func (a *account) use(kind Kind, amount int64) {
	a.inUse[kind] += amount
	a.group.inUse[kind] += amount
}

func (a *account) isIdle(now time.Time) bool {
	return a.requests == 0 && a.inUse == Limits{} && len(a.members) == 0 && !a.hasQueue() &&
		now.Sub(a.lastRequest) > forgetAfter && now.After(a.paidUntil)
}

// Run lets past use fade, and drops idle accounts, until ctx ends.
func (b *Book) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) { b.upkeep(time.Now()) }, upkeepEvery)
}

func (b *Book) upkeep(now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.top.collect(b.groups, now)
	var total Limits
	for _, group := range b.groups {
		for _, own := range group.members {
			own.used /= 2
			if own.isIdle(now) {
				delete(group.members, own.name)
			}
		}
		group.used /= 2
		group.peak -= group.peak / 16
		for kind, amount := range group.inUse {
			total[kind] += amount
		}
		if group.isIdle(now) {
			delete(b.groups, group.name)
		}
	}
	for kind := range WriteRate {
		metrics.BudgetInUse.WithLabelValues(kind.String()).Set(float64(total[kind]))
	}
}
