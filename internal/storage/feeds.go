package storage

import (
	"context"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// TenantFeeds returns what fills a directory of tenants from the mirror.
func TenantFeeds(source objects.Source) directory.Feeds {
	var trimmer directory.Trimmer
	return directory.Feeds{
		Projects: objects.ListWatch(source, objects.Feed[*resourcemanager.Project]{
			Resource: kinds.Projects,
			Trim:     func(project *resourcemanager.Project, _ keys.Location) { trimmer.TrimProject(project) },
		}),
		Organizations: objects.ListWatch(source, objects.Feed[*resourcemanager.Organization]{
			Resource: kinds.Organizations,
			Trim: func(organization *resourcemanager.Organization, _ keys.Location) {
				trimmer.Trim(&organization.ObjectMeta)
			},
		}),
		Plans: objects.ListWatch(source, objects.Feed[*tenantplane.Plan]{
			Resource: kinds.Plans,
			Trim:     func(plan *tenantplane.Plan, _ keys.Location) { plan.Annotations = nil },
		}),
		LastProjectChange: func(ctx context.Context) (int64, error) {
			_, err := source.Mirror.CatchUp(ctx)
			return source.Mirror.StatsOf(source.Mirror.Root.Collection(kinds.Projects)).LastChange, err
		},
	}
}
