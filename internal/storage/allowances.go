package storage

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

var unlimited = limits.InForce{Value: limits.Unlimited}

func (t *Tenancy) catchUp(ctx context.Context) error {
	_, err := t.Source.Mirror.CatchUp(ctx)
	return err
}

// ofTenant is what a project may store, or an organization of its own grants.
func (t *Tenancy) ofTenant(account scope.Scope, resource schema.GroupResource) usage.Allowance {
	tenant := t.Directory.LimitsOf(account)
	return usage.Allowance{
		Account: account, Resource: resource, CatchUp: t.catchUp,
		Objects: tenant.ObjectLimit(resource), Bytes: tenant.Limit(limits.Bytes),
		Used: func() usage.Amount {
			ofResource, allBytes := t.Usage.Totals(account, resource)
			return usage.Amount{Objects: ofResource.Objects, Bytes: allBytes}
		},
	}
}

// ofAllProjects is what an organization's projects may store together. Raising one project's limit raises this to match.
func (t *Tenancy) ofAllProjects(organization string, projectsLimit int64) usage.Allowance {
	account := scope.ForOrganization(organization)
	maxBytes := t.Directory.LimitsOf(account).LimitOr(limits.TotalBytes, max(t.Directory.Defaults.Of(limits.TotalBytes), projectsLimit))
	return usage.Allowance{
		Account: account, CatchUp: t.catchUp, Objects: unlimited, Bytes: maxBytes,
		Used: func() usage.Amount { return usage.Amount{Bytes: t.Usage.BytesOfProjects(organization)} },
	}
}

// ofProjectCount is how many projects an organization may have.
func (t *Tenancy) ofProjectCount(organization string) usage.Allowance {
	account := scope.ForOrganization(organization)
	return usage.Allowance{
		Account: account, Resource: kinds.Projects, CatchUp: t.Directory.CatchUp,
		Objects: t.Directory.LimitsOf(account).Limit(limits.Projects), Bytes: unlimited,
		Used: func() usage.Amount { return usage.Amount{Objects: t.Directory.CountProjects(organization)} },
	}
}
