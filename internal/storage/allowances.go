package storage

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Limits cap what one tenant stores.
type Limits struct {
	// ObjectsPerKind and Bytes cap a project.
	ObjectsPerKind, Bytes int64
	// OrganizationGrants caps an organization's Roles, and its RoleBindings. Bytes caps both together.
	OrganizationGrants int64
	// Projects caps how many an organization has, and OrganizationBytes what they store together.
	Projects, OrganizationBytes int64
}

// ProjectCounts counts each organization's projects.
type ProjectCounts interface {
	CountProjects(organization string) int64
	CountProjectsExactly(ctx context.Context, organization string) (int64, error)
}

var unlimited = tenants.Limit{Value: budget.Unlimited}

func (t *Tenancy) catchUp(ctx context.Context) error {
	_, err := t.Source.Mirror.CatchUp(ctx)
	return err
}

// ofTenant is what a project may store, or an organization of its own grants.
func (t *Tenancy) ofTenant(account scope.Scope, resource schema.GroupResource, maxObjects int64) usage.Allowance {
	tenant := t.Current(account)
	return usage.Allowance{
		Account: account, Resource: resource, CatchUp: t.catchUp,
		Objects: tenant.ObjectLimit(resource, maxObjects), Bytes: tenant.Limit(tenants.MaxBytesAnnotation, t.Limits.Bytes),
		Used: func() usage.Amount {
			ofResource, allBytes := t.Usage.Totals(account, resource)
			return usage.Amount{Objects: ofResource.Objects, Bytes: allBytes}
		},
	}
}

// ofAllProjects is what an organization's projects may store together. Raising one project's limit raises this to match.
func (t *Tenancy) ofAllProjects(organization string, projectsLimit int64) usage.Allowance {
	account := scope.ForOrganization(organization)
	maxBytes := t.Current(account).Limit(tenants.MaxTotalBytesAnnotation, max(t.Limits.OrganizationBytes, projectsLimit))
	return usage.Allowance{
		Account: account, CatchUp: t.catchUp, Objects: unlimited, Bytes: maxBytes,
		Used: func() usage.Amount { return usage.Amount{Bytes: t.Usage.BytesOfProjects(organization)} },
	}
}

// ofProjectCount is how many projects an organization may have.
func (t *Tenancy) ofProjectCount(organization string) usage.Allowance {
	account := scope.ForOrganization(organization)
	return usage.Allowance{
		Account: account, Resource: kinds.Projects,
		Objects: t.Current(account).Limit(tenants.MaxProjectsAnnotation, t.Limits.Projects), Bytes: unlimited,
		Used: func() usage.Amount { return usage.Amount{Objects: t.Projects.CountProjects(organization)} },
		CatchUp: func(ctx context.Context) error {
			_, err := t.Projects.CountProjectsExactly(ctx, organization)
			return err
		},
	}
}
