package auth

import (
	"context"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// extended adds a project's own kinds to the platform's admin, edit or view. Aggregation cannot,
// since those roles are shared, and would tell every project of every other's groups.
func extended(role *rbacv1.ClusterRole, own *projectapis.APIs) *rbacv1.ClusterRole {
	added := own.RulesFor(role.Name)
	if isProjects := role.Annotations[scope.ProjectAnnotation] != ""; isProjects || len(added) == 0 {
		return role
	}
	return &rbacv1.ClusterRole{ObjectMeta: role.ObjectMeta, Rules: append(added, role.Rules...)}
}

func (r *RBAC) withOwnKinds(s scope.Scope, source rbacSource) rbacSource {
	if !r.OwnAPIs.HoldsDefinitions(s) {
		return source
	}
	return ownKindsSource{rbacSource: source, index: r.OwnAPIs, project: s}
}

type ownKindsSource struct {
	rbacSource
	index   *projectapis.Index
	project scope.Scope
}

func (s ownKindsSource) GetClusterRole(ctx context.Context, name string) (*rbacv1.ClusterRole, error) {
	role, err := s.rbacSource.GetClusterRole(ctx, name)
	if err != nil {
		return nil, err
	}
	return extended(role, s.index.In(ctx, s.project)), nil
}

// HasTenantGrant reports whether a binding of a project, in any namespace, or of its organization gives u anything.
func (r *RBAC) HasTenantGrant(ctx context.Context, project scope.Scope, u user.Info) (found bool) {
	note := func(_ fmt.Stringer, rule *rbacv1.PolicyRule, _ error) bool {
		found = rule != nil
		return !found
	}
	r.visitTenantGrants(ctx, project, u, "", note)
	if found || !project.IsProject() {
		return found
	}
	namespaces := sets.New[string]()
	for _, binding := range r.stores.stored.RoleBindings.List(ctx, project, "") {
		namespaces.Insert(binding.Namespace)
	}
	source := onlyRoleBindings{rbacSource: projectSource{Stores: r.stores, project: project}}
	for namespace := range namespaces {
		if !(grants{source: source, user: asKnownInProject(u), namespace: namespace}).visit(ctx, note) {
			return true
		}
	}
	return false
}

type onlyRoleBindings struct{ rbacSource }

func (onlyRoleBindings) ListClusterRoleBindings(context.Context) ([]*rbacv1.ClusterRoleBinding, error) {
	return nil, nil
}
