package lifecycle

import (
	"context"

	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
)

// Release 1 did not record that it had initialized a tenant. These loops add the record to
// its tenants. They have queues of their own, so that an upgrade delays no new tenant.

func (c *Controllers) runOrganizationRecords(ctx context.Context) {
	loop[*resourcemanager.Organization]{
		name: "organization-record", informer: c.Directory.Organizations, ownerOf: ownerOfOrganization,
		needs: func(o *resourcemanager.Organization) bool { return needsRecord(tenants.FromOrganization(o)) },
		reconcile: func(ctx context.Context, o *resourcemanager.Organization) error {
			return c.organizationWriter(o).recordInitialized(ctx)
		},
	}.run(ctx)
}

func (c *Controllers) runProjectRecords(ctx context.Context) {
	loop[*resourcemanager.Project]{
		name: "project-record", informer: c.Directory.Projects, ownerOf: ownerOfProject,
		needs: func(p *resourcemanager.Project) bool { return needsRecord(tenants.FromProject(p)) },
		reconcile: func(ctx context.Context, p *resourcemanager.Project) error {
			return c.projectWriter(p).recordInitialized(ctx)
		},
	}.run(ctx)
}

func needsRecord(tenant *tenants.Tenant) bool {
	return tenant.Phase == tenants.Active && !tenants.IsRecorded(tenant)
}
