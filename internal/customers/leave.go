package customers

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/util/dryrun"
	"k8s.io/apiserver/pkg/warning"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	clientrest "k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/customers/computed"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// leavable adds to memberships their deletion, by which a member leaves.
type leavable struct {
	computed.Resource[*tenantplane.Membership]
	api API
}

var _ rest.GracefulDeleter = leavable{}

// Delete takes the caller out of a project's bindings, or out of those of an organization and all its projects.
func (l leavable) Delete(ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions) (runtime.Object, bool, error) {
	caller := request.Caller(ctx)
	if err := l.CatchUp(ctx); err != nil {
		return nil, false, err
	}
	naming, err := l.api.Bindings.Naming(ctx, caller)
	if err != nil {
		return nil, false, err
	}
	own := l.toLeave(ctx, name, naming)
	if len(own) == 0 {
		return nil, false, apistatus.Errorf(http.StatusNotFound, "you have no role of your own in %s", name)
	}
	left := &tenantplane.Membership{ObjectMeta: metav1.ObjectMeta{Name: name}, Roles: []string{}}
	if err := admit(ctx, left); err != nil || dryrun.IsDryRun(options.DryRun) {
		return left, true, err
	}

	// The bindings are not the member's to write, but their activity must name the member.
	config := clientrest.CopyConfig(l.api.Routed)
	config.Impersonate = clientrest.ImpersonationConfig{UserName: caller.GetName(), Groups: []string{user.SystemPrivilegedGroup}}
	client, err := rbacclient.NewForConfig(config)
	for _, binding := range own {
		if err == nil {
			err = TakeOut(ctx, client, binding, func(subject rbacv1.Subject) bool { return isUser(subject, caller) })
		}
	}
	return left, true, err
}

func isUser(subject rbacv1.Subject, u user.Info) bool {
	return subject.Kind == rbacv1.UserKind && subject.Name == u.GetName()
}

// toLeave picks the bindings that a membership's name covers, and warns of those that will go on giving the caller a role.
func (l leavable) toLeave(ctx context.Context, name string, naming []auth.Binding) (own []auth.Binding) {
	caller := request.Caller(ctx)
	kind, tenant, _ := strings.Cut(name, "-")
	for _, binding := range naming {
		organization := l.api.Directory.OrganizationIn(binding.Tenant)
		isCovered := name == nameOfMembership(binding.Tenant) || name == nameOfMembership(scope.ForOrganization(organization))
		isAbove := kind == "project" && binding.Tenant == scope.ForOrganization(l.api.Directory.OrganizationIn(scope.ForProject(tenant)))
		if isCovered && slices.ContainsFunc(binding.Subjects, func(subject rbacv1.Subject) bool { return isUser(subject, caller) }) {
			own = append(own, binding)
		}
		byGroup := slices.IndexFunc(binding.Subjects, func(subject rbacv1.Subject) bool {
			return subject.Kind == rbacv1.GroupKind && slices.Contains(caller.GetGroups(), subject.Name)
		})
		switch {
		case isAbove:
			warning.AddWarning(ctx, "", fmt.Sprintf("you still have %s in %s, which holds in all its projects", binding.Role.Name, binding.Tenant))
		case isCovered && byGroup >= 0:
			warning.AddWarning(ctx, "", fmt.Sprintf("you still have %s in %s, through the group %q", binding.Role.Name, binding.Tenant, binding.Subjects[byGroup].Name))
		}
	}
	// Ownership of the organization goes first, so that its last owner, who is refused, loses nothing.
	isOwnership := func(b auth.Binding) bool {
		return !b.Tenant.IsProject() && slices.Contains(tenants.OwnersRoles, b.Role.Name)
	}
	others := slices.DeleteFunc(slices.Clone(own), isOwnership)
	return append(slices.DeleteFunc(own, func(b auth.Binding) bool { return !isOwnership(b) }), others...)
}

// TakeOut removes some subjects from a binding, and deletes one that is left with none if it can. The client is routed by context.
func TakeOut(ctx context.Context, client rbacclient.RbacV1Interface, binding auth.Binding, goes func(rbacv1.Subject) bool) error {
	ctx = scope.WithScope(ctx, binding.Tenant)
	resource := kinds.RoleBindings
	if binding.Namespace == "" {
		resource = kinds.ClusterRoleBindings
	}
	send := func(method string) *clientrest.Request {
		return client.RESTClient().Verb(method).NamespaceIfScoped(binding.Namespace, binding.Namespace != "").Resource(resource.Resource).Name(binding.Name).
			SetHeader("Content-Type", runtime.ContentTypeJSON).SetHeader("Accept", runtime.ContentTypeJSON)
	}
	return clients.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		var stored rbacv1.RoleBinding // The two kinds have the same fields.
		if err := clients.ReadJSON(ctx, send(http.MethodGet), &stored); err != nil || !slices.ContainsFunc(stored.Subjects, goes) {
			return err
		}
		stored.Subjects = slices.DeleteFunc(stored.Subjects, goes)
		encoded, _ := json.Marshal(stored) // This type always encodes.
		var written rbacv1.RoleBinding
		if err := clients.ReadJSON(ctx, send(http.MethodPut).Body(encoded), &written); err != nil || len(written.Subjects) > 0 {
			return err
		}
		// It may own objects, which must stay. If it stays too, it grants nothing.
		options := metav1.NewRVDeletionPrecondition(written.ResourceVersion)
		options.PropagationPolicy = new(metav1.DeletePropagationOrphan)
		encoded, _ = json.Marshal(options)
		_ = send(http.MethodDelete).Body(encoded).Do(ctx).Error()
		return nil
	}))
}
