package auth

import (
	"context"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	rbacinformers "k8s.io/client-go/informers/rbac/v1"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	rbaclisters "k8s.io/client-go/listers/rbac/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const bySubject = "subject"

// Stored reads the RBAC objects that tenants write. An object that cannot be read grants nothing.
type Stored struct {
	Roles               objects.Reader[*rbacv1.Role]
	RoleBindings        objects.Reader[*rbacv1.RoleBinding]
	ClusterRoles        objects.Reader[*rbacv1.ClusterRole]
	ClusterRoleBindings objects.Reader[*rbacv1.ClusterRoleBinding]
}

// Stores finds the RBAC objects of the platform and of every project.
type Stores struct {
	client rbacclient.RbacV1Interface // Routed by context.
	stored Stored

	// Every request reads these two, so they are kept decoded, and the bindings are indexed.
	platformClusterRoles        rbaclisters.ClusterRoleLister
	platformClusterRoleBindings cache.TypedIndexer[*rbacv1.ClusterRoleBinding]
}

// NewStores takes a client that is routed by context.
func NewStores(platform rbacinformers.Interface, stored Stored, client rbacclient.RbacV1Interface) *Stores {
	platformBindings := cache.NewTypedSharedIndexInformer[*rbacv1.ClusterRoleBinding](platform.ClusterRoleBindings().Informer())
	utilruntime.Must(platformBindings.AddTypedIndexers(cache.TypedIndexers[*rbacv1.ClusterRoleBinding]{bySubject: subjectNames})) // It fails only once stopped.
	return &Stores{
		client:                      client,
		stored:                      stored,
		platformClusterRoles:        platform.ClusterRoles().Lister(),
		platformClusterRoleBindings: platformBindings.GetTypedIndexer(),
	}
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

// IsPlatformClusterRole reports whether the platform has a ClusterRole of this name.
func (s *Stores) IsPlatformClusterRole(name string) bool {
	_, err := s.platformClusterRoles.Get(name)
	return err == nil
}

// platformSource is the platform's RBAC, less the ClusterRoleBindings that cannot be about user.
type platformSource struct {
	*Stores
	user user.Info
}

func (s platformSource) GetRole(ctx context.Context, namespace, name string) (*rbacv1.Role, error) {
	return s.stored.Roles.Get(ctx, scope.ForPlatform(), namespace, name)
}

func (s platformSource) ListRoleBindings(ctx context.Context, namespace string) ([]*rbacv1.RoleBinding, error) {
	return s.stored.RoleBindings.List(ctx, scope.ForPlatform(), namespace), nil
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
type organizationSource struct{ platformSource }

func (organizationSource) ListClusterRoleBindings(context.Context) ([]*rbacv1.ClusterRoleBinding, error) {
	return nil, nil
}

// projectSource is one project's own RBAC. Its bindings may also name the platform's ClusterRoles.
type projectSource struct {
	*Stores
	project scope.Scope
}

func (s projectSource) GetRole(ctx context.Context, namespace, name string) (*rbacv1.Role, error) {
	return s.stored.Roles.Get(ctx, s.project, namespace, name)
}

func (s projectSource) ListRoleBindings(ctx context.Context, namespace string) ([]*rbacv1.RoleBinding, error) {
	return s.stored.RoleBindings.List(ctx, s.project, namespace), nil
}

func (s projectSource) ListClusterRoleBindings(ctx context.Context) ([]*rbacv1.ClusterRoleBinding, error) {
	return s.stored.ClusterRoleBindings.List(ctx, s.project, ""), nil
}

// GetClusterRole lets a project's role hide the platform's even when it cannot be read.
func (s projectSource) GetClusterRole(ctx context.Context, name string) (*rbacv1.ClusterRole, error) {
	role, err := s.stored.ClusterRoles.Get(ctx, s.project, "", name)
	if apierrors.IsNotFound(err) {
		return s.platformClusterRoles.Get(name)
	}
	return role, err
}

type onlyRoleBindings struct{ rbacSource }

func (onlyRoleBindings) ListClusterRoleBindings(context.Context) ([]*rbacv1.ClusterRoleBinding, error) {
	return nil, nil
}

// extended has the platform's roles as they hold in one scope.
type extended struct {
	rbacSource
	in resources.Set
}

func (e extended) GetClusterRole(ctx context.Context, name string) (*rbacv1.ClusterRole, error) {
	role, err := e.rbacSource.GetClusterRole(ctx, name)
	if err != nil {
		return nil, err
	}
	return e.in.Extend(role), nil
}
