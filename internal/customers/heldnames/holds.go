// Package heldnames keeps a deleted tenant's name from another customer, who would get the old one's clients, the grants
// made to its service accounts, and whatever a backend has kept.
//
// A hold is a Lease in the platform's kube-system. Its holder is the UID of the organization that had the name.
package heldnames

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/user"
	coordinationapply "k8s.io/client-go/applyconfigurations/coordination/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	heldFor = 90 * 24 * time.Hour
	// An organization holds as many project names as it may have projects, and at least minHeld. Past that, the oldest goes.
	minHeld = 100
	// maxOwners keeps a hold small.
	maxOwners = 100

	namePrefix = "held."
	// organizationLabel is the name of the organization that a hold is for.
	organizationLabel = tenants.ReservedPrefix + "held-for"
	// ownersAnnotation, on an organization's hold, lists the subjects who owned it, as JSON.
	ownersAnnotation = tenants.ReservedPrefix + "owners"
)

// Holds finds holds by their organization. The caller runs the index.
type Holds struct {
	*objects.Index
	source    objects.Source
	stored    objects.Reader[*coordinationv1.Lease]
	platform  kubernetes.Interface
	directory *directory.Directory
}

// New must be called before the mirror runs.
func New(source objects.Source, platform kubernetes.Interface, directory *directory.Directory) *Holds {
	h := &Holds{
		source: source, stored: objects.NewReader[coordinationv1.Lease](source, kinds.Leases), platform: platform, directory: directory,
	}
	h.Index = objects.NewIndex(source, isProjectsHold, func(ctx context.Context, at keys.Location) ([]string, error) {
		hold, err := h.get(ctx, at.Name)
		if err != nil {
			return nil, err
		}
		return []string{hold.Labels[organizationLabel]}, nil
	})
	return h
}

func nameOf(tenant scope.Scope) string {
	return namePrefix + strings.ToLower(string(tenant.Type)) + "." + tenant.Name
}

func isProjectsHold(at keys.Location) bool {
	return at.Resource == kinds.Leases && at.Segment == keys.PlatformSegment && at.Namespace == metav1.NamespaceSystem &&
		strings.HasPrefix(at.Name, nameOf(scope.ForProject("")))
}

func (h *Holds) get(ctx context.Context, name string) (*coordinationv1.Lease, error) {
	copied := h.source.Mirror
	if record := copied.Get(copied.Root.Prefix(kinds.Leases, scope.ForPlatform(), metav1.NamespaceSystem) + name); record != nil {
		if !record.IsHeld() { // The flags keep Leases out of memory.
			return h.platform.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
		}
	}
	return h.stored.Get(ctx, scope.ForPlatform(), metav1.NamespaceSystem, name)
}

func endOf(hold *coordinationv1.Lease) time.Time {
	if hold.Spec.RenewTime == nil || hold.Spec.LeaseDurationSeconds == nil {
		return hold.CreationTimestamp.Add(heldFor)
	}
	return hold.Spec.RenewTime.Add(time.Duration(*hold.Spec.LeaseDurationSeconds) * time.Second)
}

// HoldProject must succeed before the Project goes.
func (h *Holds) HoldProject(ctx context.Context, project *tenants.Tenant) error {
	organization := h.directory.Cached(scope.ForOrganization(project.Organization))
	if organization == nil {
		return nil // Its creation raced the organization's deletion, so it was never served.
	}
	if err := h.hold(ctx, project.Scope, organization, nil); err != nil {
		return err
	}
	return h.dropOldest(ctx, organization)
}

// HoldOrganization must succeed before the organization's bindings go.
func (h *Holds) HoldOrganization(ctx context.Context, organization *tenants.Tenant) error {
	if organization.Phase == tenants.Abandoned {
		return nil
	}
	bindings, err := h.platform.RbacV1().RoleBindings(tenants.Namespace(organization.Name)).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var owners []rbacv1.Subject
	for _, binding := range bindings.Items {
		if binding.RoleRef.Kind == "ClusterRole" && slices.Contains(tenants.OwnersRoles, binding.RoleRef.Name) {
			owners = append(owners, binding.Subjects...)
		}
	}
	// A name of any length could make the hold too large to store, and so stop the deletion.
	owners = slices.DeleteFunc(owners, func(s rbacv1.Subject) bool { return s.Name == user.AllAuthenticated || len(s.Name) > 256 })
	encoded, err := json.Marshal(owners[:min(len(owners), maxOwners)])
	if err != nil {
		return err
	}
	return h.hold(ctx, organization.Scope, organization, map[string]string{ownersAnnotation: string(encoded)})
}

func (h *Holds) hold(ctx context.Context, name scope.Scope, holder *tenants.Tenant, annotations map[string]string) error {
	lease := coordinationapply.Lease(nameOf(name), metav1.NamespaceSystem).WithLabels(labels.Set{organizationLabel: holder.Name}).WithAnnotations(annotations).
		WithSpec(coordinationapply.LeaseSpec().WithHolderIdentity(string(holder.UID)).WithRenewTime(metav1.NowMicro()).WithLeaseDurationSeconds(int32(heldFor.Seconds())))
	_, err := h.platform.CoordinationV1().Leases(metav1.NamespaceSystem).Apply(ctx, lease, metav1.ApplyOptions{FieldManager: "tenantplane", Force: true})
	return err
}

func (h *Holds) dropOldest(ctx context.Context, organization *tenants.Tenant) error {
	if _, err := h.source.Mirror.CatchUp(ctx); err != nil {
		return err
	}
	found, err := h.Find(ctx, organization.Name)
	limit := int(max(minHeld, organization.Limit(limits.Projects).Value))
	if err != nil || len(found) <= limit {
		return err
	}
	var holds []*coordinationv1.Lease
	for _, at := range found {
		if hold, err := h.get(ctx, at.Name); err == nil && hold.Labels[organizationLabel] == organization.Name {
			holds = append(holds, hold)
		}
	}
	slices.SortFunc(holds, func(a, b *coordinationv1.Lease) int { return endOf(b).Compare(endOf(a)) })
	return h.drop(ctx, holds[min(len(holds), limit):])
}

func (h *Holds) drop(ctx context.Context, holds []*coordinationv1.Lease) error {
	for _, hold := range holds {
		err := h.platform.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(ctx, hold.Name, *metav1.NewRVDeletionPrecondition(hold.ResourceVersion))
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return err
		}
	}
	return nil
}

// RunExpiry deletes the holds that have ended, until ctx does.
func (h *Holds) RunExpiry(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := h.dropEnded(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot delete a name's hold that has ended")
		}
	}, 24*time.Hour)
}

func (h *Holds) dropEnded(ctx context.Context) error {
	all, err := h.platform.CoordinationV1().Leases(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: organizationLabel})
	if err != nil {
		return err
	}
	var ended []*coordinationv1.Lease
	for i := range all.Items {
		if hold := &all.Items[i]; strings.HasPrefix(hold.Name, namePrefix) && endOf(hold).Before(time.Now()) {
			ended = append(ended, hold)
		}
	}
	return h.drop(ctx, ended)
}
