package auth

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Binding is a RoleBinding or a ClusterRoleBinding that a tenant controls. Its subjects must not be changed.
type Binding struct {
	Tenant scope.Scope
	// Namespace is empty for a ClusterRoleBinding.
	Namespace, Name string
	Role            rbacv1.RoleRef
	Subjects        []rbacv1.Subject
}

// Bindings finds tenants' bindings by tenant, and by whom they name.
type Bindings struct {
	*objects.Index
	stores *Stores
}

// NewBindings must be called before the mirror runs. The caller runs the index.
func NewBindings(source objects.Source, stores *Stores) *Bindings {
	b := &Bindings{stores: stores}
	b.Index = objects.NewIndex(source, isIndexed, func(ctx context.Context, at keys.Location) (words []string, _ error) {
		binding, err := b.get(ctx, at)
		for _, subject := range binding.Subjects {
			words = append(words, wordFor(subject, binding.Namespace))
			if project, isAccount := ProjectNamedBy(subject); isAccount && isTenantsBinding(at) {
				words = append(words, wordForAccountsOf(project), wordForAccountIn(binding.Tenant, UserNamedBy(subject, "")))
			}
		}
		return words, err
	})
	return b
}

func isIndexed(at keys.Location) bool {
	return at.Resource == kinds.RoleBindings || isTenantsBinding(at)
}

func isTenantsBinding(at keys.Location) bool {
	_, inOrganization := tenants.OrganizationOf(at.Namespace)
	inProject := at.Scope().IsProject()
	return at.Resource == kinds.RoleBindings && (inProject || inOrganization) || at.Resource == kinds.ClusterRoleBindings && inProject
}

func wordFor(subject rbacv1.Subject, namespace string) string {
	if subject.Kind == rbacv1.GroupKind {
		return rbacv1.GroupKind + " " + subject.Name
	}
	return rbacv1.UserKind + " " + UserNamedBy(subject, namespace)
}

func wordForAccountsOf(project scope.Scope) string { return "accounts of " + project.Name }

// wordForAccountIn has the tenant in it, so that no other can lengthen the search.
func wordForAccountIn(tenant scope.Scope, account string) string {
	return "in " + tenant.String() + " " + account
}

// wordsFor leaves out the groups that everybody is in, or any tenant could put itself on everybody's list.
func wordsFor(u user.Info) sets.Set[string] {
	words := sets.New(rbacv1.UserKind + " " + u.GetName())
	for _, group := range u.GetGroups() {
		if group != user.AllAuthenticated && group != serviceaccount.AllServiceAccountsGroup {
			words.Insert(rbacv1.GroupKind + " " + group)
		}
	}
	return words
}

func (b *Bindings) get(ctx context.Context, at keys.Location) (Binding, error) {
	if at.Resource == kinds.ClusterRoleBindings {
		stored, err := b.stores.stored.ClusterRoleBindings.Get(ctx, at.Scope(), "", at.Name)
		if err != nil {
			return Binding{}, err
		}
		return fromClusterRoleBinding(at.Scope(), stored), nil
	}
	stored, err := b.stores.stored.RoleBindings.Get(ctx, at.Scope(), at.Namespace, at.Name)
	if err != nil {
		return Binding{}, err
	}
	tenant := at.Scope()
	if organization, _ := tenants.OrganizationOf(at.Namespace); !tenant.IsProject() {
		tenant = scope.ForOrganization(organization)
	}
	return fromRoleBinding(tenant, stored), nil
}

func fromClusterRoleBinding(tenant scope.Scope, b *rbacv1.ClusterRoleBinding) Binding {
	return Binding{Tenant: tenant, Name: b.Name, Role: b.RoleRef, Subjects: b.Subjects}
}

func fromRoleBinding(tenant scope.Scope, b *rbacv1.RoleBinding) Binding {
	return Binding{Tenant: tenant, Namespace: b.Namespace, Name: b.Name, Role: b.RoleRef, Subjects: b.Subjects}
}

// In returns a tenant's own bindings.
func (b *Bindings) In(ctx context.Context, tenant scope.Scope) (found []Binding) {
	stored, namespace := b.stores.stored, ""
	if tenant.IsProject() {
		for _, binding := range stored.ClusterRoleBindings.List(ctx, tenant, "") {
			found = append(found, fromClusterRoleBinding(tenant, binding))
		}
	} else {
		namespace = tenants.Namespace(tenant.Name)
	}
	for _, binding := range stored.RoleBindings.List(ctx, tenant, namespace) {
		found = append(found, fromRoleBinding(tenant, binding))
	}
	return found
}

// Naming returns, from every tenant, the bindings that give a role which exists to a user or to one of their groups.
func (b *Bindings) Naming(ctx context.Context, u user.Info) (found []Binding, _ error) {
	home, _ := HomeProject(u)
	candidates := sets.New[keys.Location]()
	for word := range wordsFor(u).Union(wordsFor(asKnownIn(home, u))) {
		holders, err := b.Find(ctx, word)
		if err != nil {
			return nil, err
		}
		candidates.Insert(slices.DeleteFunc(holders, func(at keys.Location) bool { return !isTenantsBinding(at) })...)
	}
	for at := range candidates {
		request.Yield(ctx)
		binding, err := b.get(ctx, at)
		words := wordsFor(asKnownIn(binding.Tenant, u))
		isNamed := slices.ContainsFunc(binding.Subjects, func(subject rbacv1.Subject) bool { return words.Has(wordFor(subject, binding.Namespace)) })
		if err == nil && isNamed && b.stores.HasRole(ctx, binding.Tenant, binding.Namespace, binding.Role) {
			found = append(found, binding)
		}
	}
	return found, ctx.Err()
}

// NamesAccount reports whether one of a tenant's bindings seems to name a project's service account in full.
func (b *Bindings) NamesAccount(ctx context.Context, tenant scope.Scope, account user.Info) bool {
	holders, _ := b.Find(ctx, wordForAccountIn(tenant, account.GetName())) // It fails only when the request has ended.
	return len(holders) > 0
}

// NamingAccountsOf returns, from every tenant, the bindings that may name one of a project's service accounts in full.
func (b *Bindings) NamingAccountsOf(ctx context.Context, project scope.Scope) (found []Binding, _ error) {
	holders, err := b.Find(ctx, wordForAccountsOf(project))
	for _, at := range slices.Compact(holders) {
		// One that cannot be read grants nothing.
		if binding, err := b.get(ctx, at); err == nil {
			found = append(found, binding)
		}
	}
	return found, err
}

// NamesAtPlatform reports whether a RoleBinding in one of the platform's own namespaces seems to name a user or one of their groups.
func (b *Bindings) NamesAtPlatform(ctx context.Context, u user.Info) bool {
	for word := range wordsFor(u) {
		holders, _ := b.Find(ctx, word) // It fails only when the request has ended.
		if slices.ContainsFunc(holders, func(at keys.Location) bool { return !isTenantsBinding(at) }) {
			return true
		}
	}
	return false
}

// HasRole reports whether a binding in a namespace of a context would find its role.
func (s *Stores) HasRole(ctx context.Context, in scope.Scope, namespace string, role rbacv1.RoleRef) bool {
	var source rbacSource = platformSource{Stores: s}
	if in.IsProject() {
		source = projectSource{Stores: s, project: in}
	}
	_, err := resolverOf(source).GetRoleReferenceRules(ctx, role, namespace)
	return err == nil
}

// OrganizationBindings returns the RoleBindings of an organization, which must not be changed.
func (s *Stores) OrganizationBindings(ctx context.Context, organization string) []*rbacv1.RoleBinding {
	return s.stored.RoleBindings.List(ctx, scope.ForPlatform(), tenants.Namespace(organization))
}
