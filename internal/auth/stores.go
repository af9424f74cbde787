package auth

import (
	"context"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	rbacinformers "k8s.io/client-go/informers/rbac/v1"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/listers"
	rbaclisters "k8s.io/client-go/listers/rbac/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/allprojects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	byPlace   = "place"
	bySubject = "subject"
	// creatorGrace is how long a creator's binding is looked for in storage if the informer lacks it.
	creatorGrace = 5 * time.Minute
)

// Stores holds the RBAC objects of the platform and, in one informer per kind, of every project.
type Stores struct {
	client rbacclient.RbacV1Interface // Routed by context.

	platformRoles               rbaclisters.RoleLister
	platformRoleBindings        rbaclisters.RoleBindingLister
	platformClusterRoles        rbaclisters.ClusterRoleLister
	platformClusterRoleBindings cache.TypedIndexer[*rbacv1.ClusterRoleBinding]

	roles               clients.Informer[*rbacv1.Role]
	roleBindings        clients.Informer[*rbacv1.RoleBinding]
	clusterRoles        clients.Informer[*rbacv1.ClusterRole]
	clusterRoleBindings clients.Informer[*rbacv1.ClusterRoleBinding]
}

// NewStores takes a client that is routed by context.
func NewStores(platform rbacinformers.Interface, client rbacclient.RbacV1Interface) *Stores {
	platformBindings := cache.NewTypedSharedIndexInformer[*rbacv1.ClusterRoleBinding](platform.ClusterRoleBindings().Informer())
	utilruntime.Must(platformBindings.AddTypedIndexers(cache.TypedIndexers[*rbacv1.ClusterRoleBinding]{bySubject: subjectNames})) // It fails only once stopped.
	return &Stores{
		client:                      client,
		platformRoles:               platform.Roles().Lister(),
		platformRoleBindings:        platform.RoleBindings().Lister(),
		platformClusterRoles:        platform.ClusterRoles().Lister(),
		platformClusterRoleBindings: platformBindings.GetTypedIndexer(),

		roles:               inAllProjects(allprojects.ListWatch(client.Roles("")), &rbacv1.Role{}, kinds.Roles),
		roleBindings:        inAllProjects(allprojects.ListWatch(client.RoleBindings("")), &rbacv1.RoleBinding{}, kinds.RoleBindings),
		clusterRoles:        inAllProjects(allprojects.ListWatch(client.ClusterRoles()), &rbacv1.ClusterRole{}, kinds.ClusterRoles),
		clusterRoleBindings: inAllProjects(allprojects.ListWatch(client.ClusterRoleBindings()), &rbacv1.ClusterRoleBinding{}, kinds.ClusterRoleBindings),
	}
}

// inAllProjects returns an informer that files each object under its project and namespace.
func inAllProjects[T clients.Object](source cache.ListerWatcher, example T, resource schema.GroupResource) clients.Informer[T] {
	return clients.NewInformer(source, example, resource, cache.TypedIndexers[T]{byPlace: func(object T) ([]string, error) {
		project, _ := allprojects.SplitName(object.GetName())
		return []string{allprojects.JoinName(project, object.GetNamespace())}, nil
	}})
}

// subjectNames mixes users and groups. It only narrows the bindings that upstream's resolver then matches.
func subjectNames(binding *rbacv1.ClusterRoleBinding) (names []string, _ error) {
	for _, subject := range binding.Subjects {
		if subject.Kind == rbacv1.ServiceAccountKind {
			subject.Name = serviceaccount.MakeUsername(subject.Namespace, subject.Name)
		}
		names = append(names, subject.Name)
	}
	return names, nil
}

// Informers returns the informers that the caller must run.
func (s *Stores) Informers() []cache.SharedIndexInformer {
	return []cache.SharedIndexInformer{s.roles, s.roleBindings, s.clusterRoles, s.clusterRoleBindings}
}

// IsPlatformClusterRole reports whether the platform has a ClusterRole of this name.
func (s *Stores) IsPlatformClusterRole(name string) bool {
	_, err := s.platformClusterRoles.Get(name)
	return err == nil
}

func isNewCreator(tenant *tenants.Tenant, u user.Info) bool {
	return tenant.Annotations[tenants.CreatorAnnotation] == u.GetName() && time.Since(tenant.CreationTimestamp.Time) < creatorGrace
}

// withOwnerBinding covers the moment between a tenant becoming Ready and the informer
// seeing its first binding, so that the creator's very next request succeeds.
func withOwnerBinding[Binding metav1.Object](bindings []Binding, get func() (Binding, error)) []Binding {
	isOwner := func(binding Binding) bool {
		_, name := allprojects.SplitName(binding.GetName())
		return name == tenants.OwnerRole
	}
	if !slices.ContainsFunc(bindings, isOwner) {
		if binding, err := get(); err == nil {
			return append(bindings, binding)
		}
	}
	return bindings
}

// platformSource is the platform's RBAC, less the ClusterRoleBindings that cannot be about user.
type platformSource struct {
	*Stores
	user user.Info
}

func (s platformSource) GetRole(_ context.Context, namespace, name string) (*rbacv1.Role, error) {
	return s.platformRoles.Roles(namespace).Get(name)
}

func (s platformSource) ListRoleBindings(_ context.Context, namespace string) ([]*rbacv1.RoleBinding, error) {
	return s.platformRoleBindings.RoleBindings(namespace).List(labels.Everything())
}

func (s platformSource) GetClusterRole(_ context.Context, name string) (*rbacv1.ClusterRole, error) {
	return s.platformClusterRoles.Get(name)
}

func (s platformSource) ListClusterRoleBindings(context.Context) ([]*rbacv1.ClusterRoleBinding, error) {
	found := sets.New[*rbacv1.ClusterRoleBinding]()
	for _, name := range append([]string{s.user.GetName()}, s.user.GetGroups()...) {
		bindings, err := s.platformClusterRoleBindings.ByTypedIndex(bySubject, name)
		if err != nil {
			return nil, err
		}
		found.Insert(bindings...)
	}
	return found.UnsortedList(), nil
}

// organizationSource is the RoleBindings of a platform namespace, and no ClusterRoleBinding.
type organizationSource struct {
	platformSource
	newCreator bool
}

func (s organizationSource) ListRoleBindings(ctx context.Context, namespace string) ([]*rbacv1.RoleBinding, error) {
	bindings, err := s.platformSource.ListRoleBindings(ctx, namespace)
	if s.newCreator {
		bindings = withOwnerBinding(bindings, func() (*rbacv1.RoleBinding, error) {
			return s.client.RoleBindings(namespace).Get(scope.WithScope(ctx, scope.ForPlatform()), tenants.OwnerRole, metav1.GetOptions{})
		})
	}
	return bindings, err
}

func (organizationSource) ListClusterRoleBindings(context.Context) ([]*rbacv1.ClusterRoleBinding, error) {
	return nil, nil
}

// projectSource is one project's own RBAC. Its bindings may also name the platform's ClusterRoles.
type projectSource struct {
	*Stores
	project    scope.Scope
	newCreator bool
}

func (s projectSource) join(name string) string { return allprojects.JoinName(s.project.Name, name) }

func (s projectSource) GetRole(_ context.Context, namespace, name string) (*rbacv1.Role, error) {
	role, err := listers.NewNamespaced(s.roles.ResourceIndexer, namespace).Get(s.join(name))
	if err != nil {
		return nil, apierrors.NewNotFound(kinds.Roles, name)
	}
	return role, nil
}

func (s projectSource) ListRoleBindings(_ context.Context, namespace string) ([]*rbacv1.RoleBinding, error) {
	return s.roleBindings.GetTypedIndexer().ByTypedIndex(byPlace, s.join(namespace))
}

func (s projectSource) ListClusterRoleBindings(ctx context.Context) ([]*rbacv1.ClusterRoleBinding, error) {
	bindings, err := s.clusterRoleBindings.GetTypedIndexer().ByTypedIndex(byPlace, s.join(""))
	if s.newCreator {
		bindings = withOwnerBinding(bindings, func() (*rbacv1.ClusterRoleBinding, error) {
			return s.client.ClusterRoleBindings().Get(scope.WithScope(ctx, s.project), tenants.OwnerRole, metav1.GetOptions{})
		})
	}
	return bindings, err
}

func (s projectSource) GetClusterRole(_ context.Context, name string) (*rbacv1.ClusterRole, error) {
	if role, err := s.clusterRoles.Get(s.join(name)); err == nil {
		return role, nil
	}
	return s.platformClusterRoles.Get(name)
}
