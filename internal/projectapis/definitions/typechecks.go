package definitions

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/controllers/platform"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// typeCheckRest is how many times as long as its last check a project waits before the next.
const typeCheckRest = 4

// TypeChecks does for projects' policies what its Checker does for the platform's.
type TypeChecks struct {
	Checker   platform.TypeChecks
	Index     *projectapis.Index
	Directory *directory.Directory
	Source    objects.Source

	// oneAtATime lets them take one core at most.
	oneAtATime sync.Mutex
}

// Run is a controller.
func (c *TypeChecks) Run(ctx context.Context) {
	controllers.Loop[*resourcemanager.Project]{
		Name: "project-type-checks", Informer: c.Directory.Projects, Reconcile: c.checkTypesIn, OwnerOf: controllers.OwnerOfProject,
		Needs: func(project *resourcemanager.Project) bool {
			return c.Index.HasPolicies(scope.ForProject(project.Name))
		},
		WakeOn: func(ctx context.Context, wake func(string)) {
			context.AfterFunc(ctx, c.Source.Mirror.Subscribe(func(at keys.Location, _ mirror.Change) {
				if at.IsOwn && at.Resource == kinds.ValidatingPolicies {
					wake(at.Segment)
				}
			}))
		},
	}.Run(ctx)
}

// checkTypesIn checks one policy in each turn. The work is in no request, so no budget would hold it back.
func (c *TypeChecks) checkTypesIn(ctx context.Context, project *resourcemanager.Project) error {
	policies, err := objects.ListShared[admissionv1.ValidatingAdmissionPolicy](ctx, c.Source, keys.Location{IsOwn: true, Resource: kinds.ValidatingPolicies, Segment: project.Name})
	next := slices.IndexFunc(policies, platform.NeedsTypeCheck)
	if next < 0 {
		return err
	}
	c.oneAtATime.Lock()
	began := time.Now()
	err = c.Checker.Check(scope.WithScope(ctx, scope.ForProject(project.Name)), policies[next])
	c.oneAtATime.Unlock()
	select {
	case <-ctx.Done():
	case <-time.After(typeCheckRest * time.Since(began)):
	}
	return cmp.Or(err, controllers.ErrUnfinished)
}
