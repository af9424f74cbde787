package auth

import (
	"context"
	"errors"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/rest"
	genericapiserver "k8s.io/apiserver/pkg/server"
	serverstorage "k8s.io/apiserver/pkg/server/storage"
	clusterrole "k8s.io/kubernetes/pkg/registry/rbac/clusterrole/policybased"
	clusterrolebinding "k8s.io/kubernetes/pkg/registry/rbac/clusterrolebinding/policybased"
	rbacrest "k8s.io/kubernetes/pkg/registry/rbac/rest"
	role "k8s.io/kubernetes/pkg/registry/rbac/role/policybased"
	rolebinding "k8s.io/kubernetes/pkg/registry/rbac/rolebinding/policybased"
	"k8s.io/kubernetes/pkg/registry/rbac/validation"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// StorageProvider is upstream's RBAC API, with escalation checks that see every grant
// which holds in the request's context. Upstream's see only that context's own objects.
type StorageProvider struct {
	rbacrest.RESTStorageProvider
	RBAC *RBAC
}

// NewRESTStorage swaps the rule resolver of each of upstream's stores.
func (p StorageProvider) NewRESTStorage(
	enabled serverstorage.APIResourceConfigSource, options generic.RESTOptionsGetter,
) (genericapiserver.APIGroupInfo, error) {
	group, err := p.RESTStorageProvider.NewRESTStorage(enabled, options)
	for _, stores := range group.VersionedResourcesStorageMap {
		for resource, store := range stores {
			stores[resource] = p.withOurResolver(store)
		}
	}
	return group, err
}

func (p StorageProvider) withOurResolver(store rest.Storage) rest.Storage {
	held := heldRules{RBAC: p.RBAC}
	switch store := store.(type) {
	case *role.Storage:
		return role.NewStorage(store.StandardStorage, p.Authorizer, held)
	case *rolebinding.Storage:
		return rolebinding.NewStorage(store.StandardStorage, p.Authorizer, held)
	case *clusterrole.Storage:
		return clusterrole.NewStorage(store.StandardStorage, p.Authorizer, held)
	case *clusterrolebinding.Storage:
		return clusterrolebinding.NewStorage(store.StandardStorage, p.Authorizer, held)
	default:
		panic(fmt.Sprintf("upstream's RBAC API has a store of unknown type %T", store))
	}
}

// heldRules tells an escalation check what the caller holds, and what a role would give.
type heldRules struct{ *RBAC }

func (h heldRules) VisitRulesFor(ctx context.Context, u user.Info, namespace string, visit visitor) {
	s := request.Scope(ctx)
	if IsAway(u, s) || h.visitPlatformGrants(ctx, s, u, namespace, visit) {
		h.visitTenantGrants(ctx, s, u, namespace, visit)
	}
}

func (h heldRules) RulesFor(ctx context.Context, u user.Info, namespace string) (rules []rbacv1.PolicyRule, err error) {
	h.VisitRulesFor(ctx, u, namespace, func(_ fmt.Stringer, rule *rbacv1.PolicyRule, problem error) bool {
		err = errors.Join(err, problem)
		if rule != nil {
			rules = append(rules, *rule)
		}
		return true
	})
	return rules, err
}

// GetRoleReferenceRules reads storage, since a role is often made just before its binding.
func (h heldRules) GetRoleReferenceRules(ctx context.Context, ref rbacv1.RoleRef, namespace string) ([]rbacv1.PolicyRule, error) {
	s := request.Scope(ctx)
	atPlatform := scope.WithScope(ctx, scope.ForPlatform())
	if s.Type != scope.Project {
		ctx = atPlatform
	}
	if ref.Kind == "Role" {
		found, err := h.stores.client.Roles(namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return found.Rules, nil
	}
	found, err := h.stores.client.ClusterRoles().Get(ctx, ref.Name, metav1.GetOptions{})
	if s.Type == scope.Project && err == nil {
		return found.Rules, nil
	}
	if s.Type == scope.Project && apierrors.IsNotFound(err) {
		found, err = h.stores.client.ClusterRoles().Get(atPlatform, ref.Name, metav1.GetOptions{})
	}
	if err != nil {
		return nil, err
	}
	return request.ResourcesIn(ctx, h.resolver, s).Extend(found).Rules, nil
}

// CheckHolds refuses rules that the caller of a request does not hold in all of its tenant. Nobody gives away what they do not have.
func (r *RBAC) CheckHolds(ctx context.Context, rules []rbacv1.PolicyRule) error {
	return validation.ConfirmNoEscalation(apirequest.WithNamespace(ctx, ""), heldRules{RBAC: r}, rules)
}
