package admission

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Namespaces finds the namespace that a request means.
type Namespaces struct {
	Stored objects.Reader[*corev1.Namespace]
	// Client is routed by context.
	Client corev1client.NamespaceInterface
}

// Get asks etcd about a namespace that the mirror lacks, as another replica may have just made it.
func (n *Namespaces) Get(ctx context.Context, name string) (*corev1.Namespace, error) {
	s := scope.ForPlatform()
	if tenant := request.Scope(ctx); tenant.Type == scope.Project {
		s = tenant
	}
	namespace, err := n.Stored.Get(ctx, s, "", name)
	if apierrors.IsNotFound(err) {
		return n.Client.Get(scope.WithScope(ctx, s), name, metav1.GetOptions{})
	}
	return namespace, err
}

// checkNamespace does for every tenant what upstream's NamespaceLifecycle does for a cluster.
func (d Dependencies) checkNamespace(ctx context.Context, a admission.Attributes) error {
	resource := a.GetResource().GroupResource()
	creating := a.GetOperation() == admission.Create && a.GetSubresource() == "" && kinds.ClassOf(resource) != kinds.Unstored
	if err := request.Tenant(ctx).CheckTakesObjects(); creating && err != nil {
		return forbidden(a, err.Error())
	}
	if resource == kinds.Namespaces {
		return d.checkChangeToNamespace(ctx, a)
	}
	if !creating || a.GetNamespace() == "" {
		return nil
	}
	namespace, err := d.Namespaces.Get(ctx, a.GetNamespace())
	if organization, reserved := reservedFor(ctx, a.GetNamespace()); reserved && apierrors.IsNotFound(err) {
		// One manifest may hold an organization and its bindings.
		if _, notReady := d.Directory.AwaitReady(ctx, scope.ForOrganization(organization)); notReady == nil {
			namespace, err = d.Namespaces.Get(ctx, a.GetNamespace())
		}
	}
	if err != nil {
		return err
	}
	return checkNotTerminating(namespace, resource, a.GetName())
}

// CheckTakes refuses a new object whose namespace has gone or is being deleted.
func (n *Namespaces) CheckTakes(ctx context.Context, resource schema.GroupResource, namespace, name string) error {
	found, err := n.Get(ctx, namespace)
	if err != nil {
		return err
	}
	return checkNotTerminating(found, resource, name)
}

func checkNotTerminating(namespace *corev1.Namespace, resource schema.GroupResource, name string) error {
	if namespace.DeletionTimestamp == nil {
		return nil
	}
	refusal := apierrors.NewForbidden(resource, name,
		fmt.Errorf("unable to create new content in namespace %s because it is being terminated", namespace.Name))
	refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{
		Type: corev1.NamespaceTerminatingCause, Field: "metadata.namespace", Message: "the namespace is being deleted",
	}}
	return refusal
}

func (d Dependencies) checkChangeToNamespace(ctx context.Context, a admission.Attributes) error {
	name := nameOf(a)
	if object, ok := a.GetObject().(metav1.Object); ok && name == "" {
		name = object.GetGenerateName()
	}
	if a.GetOperation() == admission.Update || tenants.IsServer(a.GetUserInfo()) {
		return nil
	}
	if _, reserved := reservedFor(ctx, name); reserved {
		return forbidden(a, "an organization's namespace comes and goes with the Organization")
	}
	immortal := name == metav1.NamespaceDefault ||
		request.Scope(ctx).Type != scope.Project && slices.Contains([]string{metav1.NamespaceSystem, metav1.NamespacePublic}, name)
	if immortal && a.GetOperation() == admission.Delete {
		return forbidden(a, "this namespace may not be deleted")
	}
	return nil
}

// reservedFor returns the organization that a namespace's name is kept for. Projects have no such names.
func reservedFor(ctx context.Context, namespace string) (string, bool) {
	organization, ok := tenants.OrganizationOf(namespace)
	return organization, ok && request.Scope(ctx).Type != scope.Project
}
