package admission

import (
	"context"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// An organization's Projects and grants are stored among the platform's objects, where owner references join them to the rest.

// checkOwnerReferences keeps an organization from holding up the deletion of the platform's objects.
func (d Dependencies) checkOwnerReferences(ctx context.Context, a admission.Attributes) error {
	object, ok := a.GetObject().(metav1.Object)
	// The server decides a Project's reference to its organization, whatever the caller sends.
	chosenFor := func(object metav1.Object) []metav1.OwnerReference {
		return slices.DeleteFunc(slices.Clone(object.GetOwnerReferences()), func(r metav1.OwnerReference) bool {
			return a.GetResource().GroupResource() == kinds.Projects && tenants.IsOrganizationReference(r)
		})
	}
	if request.Scope(ctx).Type != scope.Organization || !ok || len(chosenFor(object)) == 0 {
		return nil
	}
	old, ok := a.GetOldObject().(metav1.Object)
	if ok && reflect.DeepEqual(chosenFor(old), chosenFor(object)) || d.hasPlatformGrant(ctx, a) {
		return nil
	}
	return forbidden(a, "only the platform's operators may set ownerReferences in an organization's context")
}

// checkOrphaning keeps an organization from taking the owner references off the platform's objects, which would then never be cleaned up.
func (d Dependencies) checkOrphaning(ctx context.Context, a admission.Attributes) error {
	isCustomers := request.Scope(ctx).Type == scope.Organization || request.From(ctx).IsCustomers
	if !isCustomers || !asksToOrphan(a) || d.hasPlatformGrant(ctx, a) {
		return nil
	}
	return forbidden(a, "only the platform's operators may orphan dependents in an organization's context, since those are the platform's objects; "+
		"delete with --cascade=background instead")
}

func asksToOrphan(a admission.Attributes) bool {
	hasFinalizer := func(obj runtime.Object) bool {
		object, ok := obj.(metav1.Object)
		return ok && slices.Contains(object.GetFinalizers(), metav1.FinalizerOrphanDependents)
	}
	if a.GetOperation() != admission.Delete {
		return hasFinalizer(a.GetObject()) && !hasFinalizer(a.GetOldObject())
	}
	options, _ := a.GetOperationOptions().(*metav1.DeleteOptions)
	switch {
	case options != nil && options.OrphanDependents != nil: //nolint:staticcheck // It is deprecated, and still works.
		return *options.OrphanDependents //nolint:staticcheck // As above.
	case options != nil && options.PropagationPolicy != nil:
		return *options.PropagationPolicy == metav1.DeletePropagationOrphan
	default:
		return hasFinalizer(a.GetOldObject())
	}
}
