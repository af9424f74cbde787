package protection

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
)

// keepingReasons are those for which a project's data may be evidence.
var keepingReasons = []string{"Fraud", "Abuse", "Compliance"}

// access can always be deleted, so that a member or a stolen token can be shut out.
var access = []schema.GroupResource{kinds.RoleBindings, kinds.ClusterRoleBindings, kinds.ServiceAccounts, kinds.Enrollments}

// CheckSuspended refuses a deletion in the request's project, if a suspension keeps its data.
func (g *Guard) CheckSuspended(ctx context.Context, caller user.Info, resource schema.GroupResource) error {
	if slices.Contains(access, resource) {
		return nil
	}
	refusal := g.checkNotKept(ctx, request.Tenant(ctx), resource, "")
	if refusal != nil && g.Authorizer.HasPlatformGrant(ctx, caller, "delete", resource, "") {
		return nil
	}
	return refusal
}

// checkNotCollected stops the garbage collector too, since a binding that is deleted may own anything. A namespace's deletion still ends.
func (g *Guard) checkNotCollected(ctx context.Context, caller user.Info, resource schema.GroupResource, object metav1.Object) error {
	if !tenants.IsServer(caller) || len(object.GetOwnerReferences()) == 0 || slices.Contains(access, resource) {
		return nil
	}
	project := request.Tenant(ctx)
	refusal := g.checkNotKept(ctx, project, resource, object.GetName())
	if refusal == nil || object.GetNamespace() == "" {
		return refusal
	}
	namespace, err := objects.NewReader[corev1.Namespace](g.Source, kinds.Namespaces).Get(ctx, project.Scope, "", object.GetNamespace())
	if err == nil && namespace.DeletionTimestamp != nil {
		return nil
	}
	return refusal
}

func (g *Guard) checkNotKept(ctx context.Context, project *tenants.Tenant, resource schema.GroupResource, name string) error {
	if project == nil || project.Phase.IsDeleting() {
		return nil
	}
	active, err := g.Suspensions.Of(ctx, project)
	active = slices.DeleteFunc(active, func(s resourcemanager.ActiveSuspension) bool { return !slices.Contains(keepingReasons, s.Reason) })
	if len(active) == 0 {
		return err
	}
	reasons := customers.ReasonsOf(active)
	refusal := apierrors.NewForbidden(resource, name, fmt.Errorf("%s is suspended (%s): only the platform's operators may delete it or its data", project.Scope, reasons))
	refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: resourcemanager.CauseProjectSuspended, Message: reasons}}
	return refusal
}
