package fairness

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// A request waits its turn before it is authorized. So that a stranger cannot use up a tenant's budgets, only a
// member's request is the tenant's by then: a member is whoever was lately authorized for something there.
// This works for every authorizer.

const (
	maxMembers = 16384
	memberFor  = time.Minute
)

type member struct {
	tenant scope.Scope
	user   string
}

func (c *Controller) noteMember(s scope.Scope, u user.Info) {
	// A project can make any number of service accounts, and their names say whose they are.
	if _, isAccount := auth.HomeProject(u); !isAccount {
		c.members.Add(member{tenant: s, user: u.GetName()}, nil, memberFor)
	}
}

func (c *Controller) isMember(s scope.Scope, u user.Info) bool {
	if home, ok := auth.HomeProject(u); ok {
		return home == s
	}
	_, ok := c.members.Get(member{tenant: s, user: u.GetName()})
	return ok
}

// likelyPayer is payerOf for a request that has yet to be authorized.
func (c *Controller) likelyPayer(ctx context.Context, s scope.Scope, u user.Info) (budget.Payer, bool) {
	isMember := c.isMember(s, u)
	if !isMember && !tenants.IsMaster(u) {
		if account := c.Authorizer.Guests.AccountOf(ctx, u); account != nil {
			return c.guestPayer(account), true
		}
		// A project can make any number of service accounts, so it pays for them wherever they go.
		if home, isAccount := auth.HomeProject(u); isAccount {
			return c.payerOf(home, u, true)
		}
	}
	return c.payerOf(s, u, isMember)
}

// guestPayer gives a guest as much as an organization, for all the projects that it serves.
func (c *Controller) guestPayer(account *tenants.Tenant) budget.Payer {
	share := c.shareOf(&tenants.Tenant{ObjectMeta: &metav1.ObjectMeta{}, Scope: account.Scope, Defaults: account.Defaults})
	for kind, ofOneProject := range share.Limits {
		factor := c.factorOf(budget.Kind(kind))
		share.Limits[kind] = account.LimitOr(budget.Kind(kind).Limit(), min(ofOneProject, limits.Unlimited/factor)*factor).Value
	}
	return budget.Payer{Own: share, Group: share}
}

// payerOf reports false for a request that no budget applies to.
func (c *Controller) payerOf(s scope.Scope, u user.Info, isMember bool) (budget.Payer, bool) {
	isServer, tenant := tenants.IsServer(u), c.Directory.Cached(s)
	switch {
	case tenant != nil && isServer:
	case tenants.IsMaster(u):
		return budget.Payer{}, false
	case tenant == nil || !isMember:
		alone := c.shareOf(c.Directory.LimitsOf(scope.ForUser(u.GetName())))
		return budget.Payer{Own: alone, Group: alone}, true
	}
	organization := c.Directory.LimitsOf(scope.ForOrganization(tenant.Organization))
	own, group := c.shareOf(tenant), c.shareOf(organization.NewProject(""))
	group.Name = organization.Scope
	for kind, ofOneProject := range group.Limits {
		factor := c.factorOf(budget.Kind(kind))
		group.Limits[kind] = min(ofOneProject, limits.Unlimited/factor) * factor
		// Raising one project's limit would do nothing if its organization's stayed below it.
		if own.Limits[kind] > group.Limits[kind] {
			group.Limits[kind], group.Plans[kind] = own.Limits[kind], own.Plans[kind]
		}
		if annotated := organization.LimitOr(budget.Kind(kind).Limit(), group.Limits[kind]); annotated.Value != group.Limits[kind] {
			group.Limits[kind], group.Plans[kind] = annotated.Value, ""
		}
	}
	return budget.Payer{Own: own, Group: group, Stored: c.Usage.BytesOfProjects(tenant.Organization), IsServer: isServer}, true
}

func (c *Controller) shareOf(tenant *tenants.Tenant) budget.Share {
	share := budget.Share{Name: tenant.Scope}
	for kind := range share.Limits {
		limit := tenant.Limit(budget.Kind(kind).Limit())
		if limit.Limit == limits.WriteRate && c.WriteRate != nil {
			limit = tenant.LimitOr(limits.WriteRate, c.WriteRate())
		}
		share.Limits[kind], share.Plans[kind] = limit.Value, limit.Plan
	}
	return share
}

// factorOf is how many times a project's budget an organization gets.
func (c *Controller) factorOf(kind budget.Kind) int64 {
	switch kind {
	case budget.Turns:
		return 1
	case budget.RequestBytes, budget.WatchBytes:
		// Go lets garbage grow to the size of what is in use, so each byte of these costs two.
		return max(1, c.OrganizationFactor/2)
	default:
		return c.OrganizationFactor
	}
}
