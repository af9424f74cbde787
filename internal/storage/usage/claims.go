package usage

import (
	"context"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Further than this from a limit, the lag of the counts cannot matter.
var near = Amount{Objects: 100, Bytes: 16 << 20}

// Allowance is what one tenant may store.
type Allowance struct {
	Account  scope.Scope
	Resource schema.GroupResource
	// The limits, and Used, are for the objects of this resource and the bytes of all.
	Objects, Bytes limits.InForce
	Used           func() Amount
	// CatchUp waits until Used includes every write that was acknowledged before the call.
	CatchUp func(context.Context) error
	// MakeRoom, if set, deletes what is stored until more fits.
	MakeRoom func(ctx context.Context, more Amount) error
}

// Check returns the refusal of more, on top of what is stored now.
func (a Allowance) Check(ctx context.Context, more Amount) error {
	if err := a.CatchUp(ctx); err != nil {
		return err
	}
	used := a.Used()
	if a.MakeRoom != nil {
		used = Amount{}
	}
	_, refusal := a.check(used, more)
	return refusal
}

// check returns the refusal of more, on top of used.
func (a Allowance) check(used, more Amount) (limit string, refusal error) {
	const advice = "delete something, or ask the platform's operators to raise it"
	switch {
	case more.Objects > 0 && used.Objects+more.Objects > a.Objects.Value:
		return a.Objects.Name, apistatus.Errorf(http.StatusForbidden, "%s has reached its limit of %d %s (%s), with %d in use: %s",
			a.Account, a.Objects.Value, a.Resource, a.Objects.Source(), used.Objects, advice)
	case used.Bytes+more.Bytes > a.Bytes.Value:
		return a.Bytes.Name, apistatus.Errorf(http.StatusForbidden, "%s stores %d bytes, and %d more would pass its limit of %d (%s): %s",
			a.Account, used.Bytes, more.Bytes, a.Bytes.Value, a.Bytes.Source(), advice)
	default:
		return "", nil
	}
}

// Claims makes limits exact, by counting the writes that are on their way to etcd. Its zero value is ready.
type Claims struct {
	mu   sync.Mutex
	open map[scope.Scope]map[*Claim]struct{}
}

// Claim is the room that one write has been promised.
type Claim struct {
	claims    *Claims
	allowance Allowance
	amount    Amount
	isNear    bool
	ended     chan struct{}
}

// Claim returns room for more, or a refusal. The caller must End a claim once its write is over.
//
// A write that fits only if some in progress fail waits for them. So it is never refused while there is room.
func (c *Claims) Claim(ctx context.Context, allowance Allowance, more Amount) (*Claim, error) {
	claim := &Claim{claims: c, allowance: allowance, amount: more, ended: make(chan struct{})}
	for {
		wasNear := claim.isNear
		inTheWay, limit, refusal := c.try(claim)
		switch {
		case claim.isNear && !wasNear:
			if err := allowance.CatchUp(ctx); err != nil {
				return nil, err
			}
		case refusal != nil && allowance.MakeRoom != nil && allowance.Check(ctx, more) == nil:
			if err := allowance.MakeRoom(ctx, more); err != nil {
				return nil, err
			}
		case refusal != nil:
			request.Budget(ctx).CountRefusal(limit)
			return nil, refusal
		case inTheWay == nil:
			return claim, nil
		default:
			if err := inTheWay.await(ctx); err != nil {
				return nil, err
			}
		}
	}
}

// try opens the claim if it can. The first time that it finds the tenant near a limit, it only marks the claim so.
func (c *Claims) try(claim *Claim) (inTheWay *Claim, limit string, refusal error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a, used := claim.allowance, claim.allowance.Used()
	promised := used
	for other := range c.open[a.Account] {
		inTheWay = other
		promised.Bytes += other.amount.Bytes
		if other.allowance.Resource == a.Resource {
			promised.Objects += other.amount.Objects
		}
	}
	isNear := claim.amount.Objects > 0 && promised.Objects+near.Objects >= a.Objects.Value || promised.Bytes+near.Bytes >= a.Bytes.Value
	if a.MakeRoom != nil {
		isNear = false // Whatever slips past the limit goes with the next write.
	}
	if isNear && !claim.isNear {
		claim.isNear = true
		return nil, "", nil
	}
	if limit, refusal := a.check(used, claim.amount); refusal != nil {
		return nil, limit, refusal
	}
	if _, wouldRefuse := a.check(promised, claim.amount); wouldRefuse != nil {
		return inTheWay, "", nil // The claims in the way may come to nothing.
	}
	if c.open == nil {
		c.open = map[scope.Scope]map[*Claim]struct{}{}
	}
	if c.open[a.Account] == nil {
		c.open[a.Account] = map[*Claim]struct{}{}
	}
	c.open[a.Account][claim] = struct{}{}
	return nil, "", nil
}

func (c *Claim) await(ctx context.Context) error {
	defer request.StandAside(ctx)()
	select {
	case <-c.ended:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// End gives the room back. If the write happened, the counts then have it instead.
func (c *Claim) End(ctx context.Context) {
	if c.isNear {
		_ = c.allowance.CatchUp(ctx) // If this fails, so will that of the next claim.
	}
	c.claims.mu.Lock()
	defer c.claims.mu.Unlock()
	account := c.allowance.Account
	delete(c.claims.open[account], c)
	if len(c.claims.open[account]) == 0 {
		delete(c.claims.open, account)
	}
	close(c.ended)
}
