package lifecycle

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
)

// These keep up what a project shows of its suspensions.

const projectIsReady = "Project is ready"

func (c Tenants) summarizeProject(ctx context.Context, project *resourcemanager.Project) (changed bool, _ error) {
	tenant, before := tenants.FromProject(project), project.Status.DeepCopy()
	active, err := c.Suspensions.Of(ctx, tenant)
	if err != nil {
		// The status is only a report, so it must not hold up a deletion.
		active = before.Suspensions
	}
	suspended := metav1.Condition{Type: resourcemanager.ConditionSuspended, Status: metav1.ConditionFalse, Reason: "Active", ObservedGeneration: project.Generation}
	if len(active) > 0 {
		suspended.Status, suspended.Reason, suspended.Message = metav1.ConditionTrue, "Suspended", "Project is suspended: "+customers.ReasonsOf(active)
	}
	meta.SetStatusCondition(&project.Status.Conditions, suspended)
	if ready := meta.FindStatusCondition(project.Status.Conditions, resourcemanager.ConditionReady); ready != nil && ready.Status == metav1.ConditionTrue {
		ready.Message = projectIsReady
	}
	project.Status.Suspensions, project.Status.State = active, tenant.Phase.State(len(active) > 0)
	return !equality.Semantic.DeepEqual(before, &project.Status), ctx.Err()
}

func (c Tenants) runProjectUpkeep(ctx context.Context) {
	controllers.Loop[*resourcemanager.Project]{
		Name: "project-upkeep", Informer: c.Directory.Projects, OwnerOf: controllers.OwnerOfProject, Reconcile: c.keepProjectUp, WakeOn: c.wakeOnSuspensions,
		Needs: func(p *resourcemanager.Project) bool {
			if tenant := tenants.FromProject(p); !tenant.Phase.IsServed() || tenant.Phase == tenants.Active && needsRecord(ctx, tenant) {
				return false
			}
			isStale, _ := c.summarizeProject(ctx, p.DeepCopy())
			return isStale || len(c.unownedSuspensions(ctx, p)) > 0
		},
	}.Run(ctx)
}

// wakeOnSuspensions wakes every project that has a suspension or just had one, whenever any changes. There are few.
func (c Tenants) wakeOnSuspensions(ctx context.Context, wake func(string)) {
	changed := make(chan struct{}, 1)
	context.AfterFunc(ctx, c.Source.Mirror.Subscribe(func(at keys.Location, _ mirror.Change) {
		if customers.IsSuspension(at) {
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	}))
	go func() {
		for previous := c.Suspensions.Projects(ctx); ; time.Sleep(controllers.WakeDelay) {
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
			current := c.Suspensions.Projects(ctx)
			for project := range current.Union(previous) {
				wake(project)
			}
			previous = current
		}
	}()
}

func (c Tenants) unownedSuspensions(ctx context.Context, project *resourcemanager.Project) []*resourcemanager.ProjectSuspension {
	all, _ := c.Suspensions.Naming(ctx, tenants.FromProject(project)) // One that cannot be read cannot be given an owner.
	return slices.DeleteFunc(all, func(s *resourcemanager.ProjectSuspension) bool {
		return controllers.IsDeleting(project) || slices.ContainsFunc(s.OwnerReferences, func(r metav1.OwnerReference) bool { return r.UID == project.UID })
	})
}

func (c Tenants) keepProjectUp(ctx context.Context, cached *resourcemanager.Project) error {
	if err := c.projectWriter(cached).writeStatus(ctx, false); err != nil {
		return err
	}
	for _, suspension := range c.unownedSuspensions(ctx, cached) {
		patch := clients.MetadataPatch{ResourceVersion: suspension.ResourceVersion, OwnerReferences: tenants.FromProject(cached).AsOwnerIn(suspension.OwnerReferences)}
		if _, err := c.Tenantplane.Suspensions.Patch(ctx, suspension.Name, types.MergePatchType, patch.JSON(), metav1.PatchOptions{}); err != nil {
			return err
		}
	}
	return nil
}
