// Package budget counts what each tenant's requests use of the things that run out: processor time,
// seats, memory, watches and etcd's log. It makes a tenant that is over a limit wait, or refuses it.
//
// Everything is charged twice: to a project, and to its organization, whose owner can make more projects.
// Code that handles a request reaches its budgets through package request. Members of system:masters have none.
package budget

import (
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Kind is one of the things that are counted.
type Kind int

// The kinds of budget.
const (
	// Turns is how many requests may compute at once, while other tenants are active.
	Turns Kind = iota
	// Requests is how many may be in progress.
	Requests
	// RequestBytes is the memory that their bodies and answers may hold.
	RequestBytes
	// Watches is how many may be open.
	Watches
	// WatchBytes is the memory that their queued events and their buffers may hold.
	WatchBytes
	// WriteRate is how many bytes may go to etcd each second.
	WriteRate

	kindCount
)

// Limits has a limit of each kind.
type Limits [kindCount]int64

var limitOf = [kindCount]*limits.Limit{
	Turns: limits.Turns, Requests: limits.Requests, RequestBytes: limits.RequestBytes,
	Watches: limits.Watches, WatchBytes: limits.WatchBytes, WriteRate: limits.WriteRate,
}

// Limit is the budget's row in the table of limits.
func (k Kind) Limit() *limits.Limit { return limitOf[k] }

// String is the budget's name in metrics.
func (k Kind) String() string { return k.Limit().Name }

// Share is one of the two accounts that a request is charged to.
type Share struct {
	Name   scope.Scope
	Limits Limits
	// Plans names, for each limit, the plan that set it, if any did.
	Plans [kindCount]string
}

// Payer says who pays for a request.
type Payer struct {
	// Own is a project, and Group is its organization. For an organization's own requests,
	// and for a user who belongs to neither, the two have the same name.
	Own, Group Share
	// Stored is the bytes that the organization stores, which are in memory too.
	Stored int64
	// IsServer is true for the server's own work in a tenant. That takes the tenant's turns and
	// memory, but the tenant's other requests and writes cannot hold it up.
	IsServer bool
}

// groupLimit is the organization's limit, for a request that would bring its project's use to own.
// A project that uses little may go a little past it, so that its siblings cannot shut it out.
func (r *Request) groupLimit(kind Kind, own int64) int64 {
	if own <= r.payer.Own.Limits[kind]/8 {
		return r.payer.Group.Limits[kind] + r.payer.Own.Limits[kind]/2
	}
	return r.payer.Group.Limits[kind]
}

// overLimit is the refusal of a request for which share has no room.
func (r *Request) overLimit(kind Kind, share Share, retryAfter time.Duration) error {
	payer, inUse := r.own, ""
	if share != r.payer.Own {
		payer = r.own.group
	}
	if kind != WriteRate {
		inUse = fmt.Sprintf(", with %d in use", payer.inUse[kind])
	}
	message := fmt.Sprintf("%s has reached its limit of %d %s (%s)%s: try again later, or ask the platform's operators to raise it",
		share.Name, share.Limits[kind], kind.Limit().Of, limits.InForce{Limit: kind.Limit(), Plan: share.Plans[kind]}.Source(), inUse)
	return apierrors.NewTooManyRequests(message, int(max(time.Second, retryAfter).Seconds()))
}

// refuseLocked counts a refusal, and returns it.
func (r *Request) refuseLocked(budget string, refusal error) error {
	metrics.BudgetRefusals.WithLabelValues(budget).Inc()
	r.own.count(Tally{Refusals: 1})
	return refusal
}
