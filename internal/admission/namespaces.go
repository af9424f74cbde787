package admission

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apiserver/pkg/admission"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/allprojects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// distrustFor is far longer than an informer lags.
const distrustFor = 10 * time.Second

// Namespaces finds the namespace that a request means.
type Namespaces struct {
	Platform clients.Informer[*corev1.Namespace]
	// Projects holds every project's namespaces. The caller runs it.
	Projects clients.Informer[*corev1.Namespace]

	client  corev1client.NamespaceInterface
	changed *utilcache.LRUExpireCache
}

// NewNamespaces takes a client that is routed by context.
func NewNamespaces(platform cache.SharedIndexInformer, client corev1client.NamespaceInterface) *Namespaces {
	return &Namespaces{
		Platform: clients.Typed[*corev1.Namespace](platform, kinds.Namespaces),
		Projects: clients.NewInformer(allprojects.ListWatch(client), &corev1.Namespace{}, kinds.Namespaces, nil),
		client:   client,
		changed:  utilcache.NewLRUExpireCache(1024),
	}
}

func (n *Namespaces) locate(ctx context.Context, name string) (s scope.Scope, informer clients.Informer[*corev1.Namespace], key string) {
	if s, _ := scope.From(ctx); s.Type == scope.Project {
		return s, n.Projects, allprojects.JoinName(s.Name, name)
	}
	return scope.ForPlatform(), n.Platform, name
}

// Get reads storage if the informer lacks the namespace, or may not have seen a change to it.
func (n *Namespaces) Get(ctx context.Context, name string) (*corev1.Namespace, error) {
	s, informer, key := n.locate(ctx, name)
	if _, distrusted := n.changed.Get(key); !distrusted {
		if cached, err := informer.Get(key); err == nil {
			namespace := *cached
			namespace.Name = name
			return &namespace, nil
		}
	}
	return n.client.Get(scope.WithScope(ctx, s), name, metav1.GetOptions{})
}

// checkNamespace does for every tenant what upstream's NamespaceLifecycle does for a cluster.
func (d Dependencies) checkNamespace(ctx context.Context, a admission.Attributes) error {
	resource := a.GetResource().GroupResource()
	creating := a.GetOperation() == admission.Create && a.GetSubresource() == "" && kinds.ClassOf(resource) != kinds.Unstored
	if tenant, _ := tenants.Pinned(ctx); creating && tenant != nil && tenant.Phase.IsDeleting() {
		return forbidden(a, fmt.Sprintf("%s is being deleted, and takes no new objects", tenant.Scope))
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
	if err != nil || namespace.DeletionTimestamp == nil {
		return err
	}
	refusal := apierrors.NewForbidden(resource, a.GetName(),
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
	s, _, key := d.Namespaces.locate(ctx, name)
	if a.GetOperation() != admission.Create {
		d.Namespaces.changed.Add(key, nil, distrustFor)
	}
	if a.GetOperation() == admission.Update || tenants.IsServer(a.GetUserInfo()) {
		return nil
	}
	if _, reserved := reservedFor(ctx, name); reserved {
		return forbidden(a, "an organization's namespace comes and goes with the Organization")
	}
	immortal := name == metav1.NamespaceDefault ||
		s.Type == scope.Platform && slices.Contains([]string{metav1.NamespaceSystem, metav1.NamespacePublic}, name)
	if immortal && a.GetOperation() == admission.Delete {
		return forbidden(a, "this namespace may not be deleted")
	}
	return nil
}

// reservedFor returns the organization that a namespace's name is kept for. Projects have no such names.
func reservedFor(ctx context.Context, namespace string) (string, bool) {
	s, _ := scope.From(ctx)
	organization, ok := tenants.OrganizationOf(namespace)
	return organization, ok && s.Type != scope.Project
}
