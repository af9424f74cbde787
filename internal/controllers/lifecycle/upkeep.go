package lifecycle

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// These loops keep up what tenants show of themselves: their state, their suspensions, and the
// references and labels that Milo's clients expect. They also give those to the tenants of release 1.

const projectIsReady = "Project is ready"

func namespaceLabels(organization string) labels.Set {
	return labels.Set{
		resourcemanager.OrganizationLabel:           organization,
		resourcemanager.GroupName + "/organization": organization,
		resourcemanager.GroupName + "/type":         "organization",
	}
}

func summarizeOrganization(organization *resourcemanager.Organization) (changed bool) {
	before := organization.Status.State
	organization.Status.State = tenants.FromOrganization(organization).Phase.State(false)
	return organization.Status.State != before
}

func (c *Controllers) summarizeProject(ctx context.Context, project *resourcemanager.Project) (changed bool, _ error) {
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

func (c *Controllers) runProjectUpkeep(ctx context.Context) {
	loop[*resourcemanager.Project]{
		name: "project-upkeep", informer: c.Directory.Projects, ownerOf: ownerOfProject, reconcile: c.keepProjectUp, wakeOn: c.wakeOnSuspensions,
		needs: func(p *resourcemanager.Project) bool {
			if tenant := tenants.FromProject(p); !tenant.Phase.IsServed() || needsRecord(tenant) {
				return false
			}
			isStale, _ := c.summarizeProject(ctx, p.DeepCopy())
			return isStale || c.lacksOwner(p) != nil || len(c.unownedSuspensions(ctx, p)) > 0
		},
	}.run(ctx)
}

// wakeOnSuspensions wakes every project that has a suspension or just had one, whenever any changes. There are few.
func (c *Controllers) wakeOnSuspensions(ctx context.Context, wake func(string)) {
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
		for previous := c.Suspensions.Projects(ctx); ; time.Sleep(wakeDelay) {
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

// lacksOwner returns the project's organization, if the project has no reference to it yet.
func (c *Controllers) lacksOwner(project *resourcemanager.Project) *tenants.Tenant {
	organization := c.Directory.Cached(scope.ForOrganization(project.Spec.OwnerRef.Name))
	if organization == nil || isDeleting(project) || len(project.OwnerReferences) > 0 && project.OwnerReferences[0].UID == organization.UID {
		return nil
	}
	return organization
}

func (c *Controllers) unownedSuspensions(ctx context.Context, project *resourcemanager.Project) []*resourcemanager.ProjectSuspension {
	all, _ := c.Suspensions.Naming(ctx, tenants.FromProject(project)) // One that cannot be read cannot be given an owner.
	return slices.DeleteFunc(all, func(s *resourcemanager.ProjectSuspension) bool {
		return isDeleting(project) || slices.ContainsFunc(s.OwnerReferences, func(r metav1.OwnerReference) bool { return r.UID == project.UID })
	})
}

func (c *Controllers) keepProjectUp(ctx context.Context, cached *resourcemanager.Project) error {
	writer := c.projectWriter(cached)
	if err := writer.writeStatus(ctx, false); err != nil {
		return err
	}
	for _, suspension := range c.unownedSuspensions(ctx, cached) {
		patch := clients.MetadataPatch{ResourceVersion: suspension.ResourceVersion, OwnerReferences: tenants.FromProject(cached).AsOwnerIn(suspension.OwnerReferences)}
		if _, err := c.Tenantplane.Suspensions.Patch(ctx, suspension.Name, types.MergePatchType, patch.JSON(), metav1.PatchOptions{}); err != nil {
			return err
		}
	}
	if c.lacksOwner(cached) == nil {
		return nil
	}
	// Admission adds the reference to any write. The informer lacks the project's other owners, so this one changes nothing itself.
	return writer.patch(ctx, clients.MetadataPatch{})
}

func (c *Controllers) runOrganizationUpkeep(ctx context.Context) {
	namespaces := objects.NewReader[corev1.Namespace](c.Source, kinds.Namespaces)
	lacksLabels := func(organization string) bool {
		namespace, err := namespaces.Get(ctx, scope.ForPlatform(), "", tenants.Namespace(organization))
		return err == nil && !namespaceLabels(organization).AsSelectorPreValidated().Matches(labels.Set(namespace.Labels))
	}
	loop[*resourcemanager.Organization]{
		name: "organization-upkeep", informer: c.Directory.Organizations, ownerOf: ownerOfOrganization,
		needs: func(o *resourcemanager.Organization) bool {
			tenant := tenants.FromOrganization(o)
			return tenant.Phase == tenants.Active && !needsRecord(tenant) && (summarizeOrganization(o.DeepCopy()) || lacksLabels(o.Name))
		},
		reconcile: func(ctx context.Context, o *resourcemanager.Organization) error {
			if lacksLabels(o.Name) {
				patch := clients.MetadataPatch{Labels: namespaceLabels(o.Name)}
				if _, err := c.Platform.CoreV1().Namespaces().Patch(ctx, tenants.Namespace(o.Name), types.MergePatchType, patch.JSON(), metav1.PatchOptions{}); err != nil {
					return err
				}
			}
			return c.organizationWriter(o).writeStatus(ctx, false)
		},
	}.run(ctx)
}
