package projectcmd

import (
	"context"
	"errors"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// bindings are the RoleBindings or the ClusterRoleBindings of one place, which have the same
// fields. The client needs no discovery, so it works while RBAC is hidden.
type bindings struct{ dynamic.ResourceInterface }

// bindingsIn returns a whole tenant's, unless it is given a namespace.
func bindingsIn(config *rest.Config, in scope.Scope, namespace string) (bindings, error) {
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return bindings{}, err
	}
	if in.Type == scope.Organization {
		namespace = tenants.Namespace(in.Name)
	}
	if namespace == "" {
		return bindings{ResourceInterface: client.Resource(kinds.ClusterRoleBindings.WithVersion("v1"))}, nil
	}
	return bindings{ResourceInterface: client.Resource(kinds.RoleBindings.WithVersion("v1")).Namespace(namespace)}, nil
}

func (b bindings) get(ctx context.Context, name string) (*rbacv1.RoleBinding, error) {
	stored, err := b.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	binding := &rbacv1.RoleBinding{}
	return binding, runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, binding)
}

func (b bindings) list(ctx context.Context) ([]*rbacv1.RoleBinding, error) {
	stored, err := b.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	all := make([]*rbacv1.RoleBinding, len(stored.Items))
	for i, item := range stored.Items {
		all[i] = &rbacv1.RoleBinding{}
		err = errors.Join(err, runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, all[i]))
	}
	return all, err
}

func (b bindings) update(ctx context.Context, binding *rbacv1.RoleBinding, dryRun []string) error {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(binding)
	if err != nil {
		return err
	}
	_, err = b.Update(ctx, &unstructured.Unstructured{Object: content}, metav1.UpdateOptions{DryRun: dryRun})
	return err
}

// takeOut removes a subject from a binding, and deletes a binding that is left with none.
func (b bindings) takeOut(ctx context.Context, binding *rbacv1.RoleBinding, subject rbacv1.Subject, dryRun []string) error {
	binding.Subjects = slices.DeleteFunc(binding.Subjects, func(s rbacv1.Subject) bool { return isSameSubject(s, subject) })
	// A binding that a finalizer keeps would go on granting.
	if len(binding.Subjects) > 0 || len(binding.Finalizers) > 0 {
		return b.update(ctx, binding, dryRun)
	}
	options := metav1.NewRVDeletionPrecondition(binding.ResourceVersion)
	options.DryRun = dryRun
	return b.Delete(ctx, binding.Name, *options)
}
