package fairness

import (
	"slices"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/tenants"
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

// payerOf reports false for a request that no budget applies to.
func (c *Controller) payerOf(s scope.Scope, u user.Info, isMember bool) (budget.Payer, bool) {
	isServer, tenant, limits := tenants.IsServer(u), c.Directory.Cached(s), c.Limits
	if c.WriteRate != nil {
		limits[budget.WriteRate] = c.WriteRate()
	}
	switch {
	case tenant != nil && isServer:
	case slices.Contains(u.GetGroups(), user.SystemPrivilegedGroup):
		return budget.Payer{}, false
	case tenant == nil || !isMember:
		alone := budget.Share{Name: scope.Scope{Type: scope.User, Name: u.GetName()}, Limits: limits}
		return budget.Payer{Own: alone, Group: alone}, true
	}
	payer := budget.Payer{Own: tenant.Share(limits), Stored: c.Usage.BytesOfProjects(tenant.Organization), IsServer: isServer}
	organization := c.Directory.Cached(scope.ForOrganization(tenant.Organization))
	payer.Group = budget.Share{Limits: limits}
	if organization != nil {
		payer.Group = organization.NewProject("").Share(limits)
	}
	payer.Group.Name = scope.ForOrganization(tenant.Organization)
	for kind, limit := range payer.Group.Limits {
		factor := c.factorOf(budget.Kind(kind))
		payer.Group.Limits[kind] = min(limit, budget.Unlimited/factor) * factor
		// Raising one project's limit would do nothing if its organization's stayed below it.
		if payer.Own.Limits[kind] > payer.Group.Limits[kind] {
			payer.Group.Limits[kind], payer.Group.Plans[kind] = payer.Own.Limits[kind], payer.Own.Plans[kind]
		}
	}
	if organization != nil {
		for kind, limit := range organization.Share(payer.Group.Limits).Limits {
			if limit != payer.Group.Limits[kind] {
				payer.Group.Limits[kind], payer.Group.Plans[kind] = limit, ""
			}
		}
	}
	return payer, true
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
