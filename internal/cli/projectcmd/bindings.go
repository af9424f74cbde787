package projectcmd

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// bindings are the RoleBindings or the ClusterRoleBindings of one place, which have the same
// fields. The client needs no discovery, so it works while RBAC is hidden.
type bindings struct {
	in *clients.Set
	// namespace is empty for a whole tenant's.
	namespace string
}

func (b bindings) request(method string) *rest.Request {
	request := b.in.Kube.RbacV1().RESTClient().Verb(method).SetHeader("Content-Type", runtime.ContentTypeJSON)
	switch {
	case b.in.Scope.Type == scope.Organization:
		return request.Namespace(tenants.Namespace(b.in.Scope.Name)).Resource(kinds.RoleBindings.Resource)
	case b.namespace != "":
		return request.Namespace(b.namespace).Resource(kinds.RoleBindings.Resource)
	default:
		return request.Resource(kinds.ClusterRoleBindings.Resource)
	}
}

func (b bindings) get(ctx context.Context, name string) (*rbacv1.RoleBinding, error) {
	binding := &rbacv1.RoleBinding{}
	return binding, clients.ReadJSON(ctx, b.request(http.MethodGet).Name(name), binding)
}

// writing leaves the kind to the binding, or else to the URL.
func writing(request *rest.Request, binding *rbacv1.RoleBinding) *rest.Request {
	encoded, _ := json.Marshal(binding) // This type always encodes.
	return request.Body(encoded)
}

// takeOut removes a subject from a binding, and deletes a binding that is left with none.
func (b bindings) takeOut(ctx context.Context, binding *rbacv1.RoleBinding, subject rbacv1.Subject, dryRun []string) error {
	binding.Subjects = slices.DeleteFunc(binding.Subjects, func(s rbacv1.Subject) bool { return isSameSubject(s, subject) })
	// A binding that a finalizer keeps would go on granting.
	if len(binding.Subjects) > 0 || len(binding.Finalizers) > 0 {
		update := b.request(http.MethodPut).Name(binding.Name).VersionedParams(&metav1.UpdateOptions{DryRun: dryRun}, clientscheme.ParameterCodec)
		return writing(update, binding).Do(ctx).Error()
	}
	options := metav1.NewRVDeletionPrecondition(binding.ResourceVersion)
	options.DryRun = dryRun
	return b.request(http.MethodDelete).Name(binding.Name).Body(options).Do(ctx).Error()
}
