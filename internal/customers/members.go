package customers

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/customers/computed"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func (a API) newMembers() computed.Resource[*tenantplane.Member] {
	return computed.Resource[*tenantplane.Member]{
		Name: kinds.Members, Empty: &tenantplane.Member{}, EmptyList: &tenantplane.MemberList{},
		Mirror: a.Mirror, CatchUp: a.Directory.CatchUp, Compute: a.members,
		Table: computed.Table[*tenantplane.Member]{
			Columns: []string{"Roles"},
			Cells: func(m *tenantplane.Member) []string {
				var grants []string
				for _, grant := range m.Grants {
					grants = append(grants, grant.String())
				}
				return []string{strings.Join(grants, ", ")}
			},
		},
	}
}

// members has none at the platform, whose own bindings are not a tenant's.
func (a API) members(ctx context.Context, name string) ([]*tenantplane.Member, error) {
	tenant, err := request.FindTenant(ctx)
	if tenant == nil {
		return nil, err
	}
	places := []scope.Scope{scope.ForOrganization(tenant.Organization)}
	for _, project := range a.projectsIn(ctx, "") {
		places = append(places, project.Scope)
	}
	byName := map[string]*tenantplane.Member{}
	add := func(subject tenantplane.Subject, grant tenantplane.Grant) {
		memberName := nameOfMember(subject)
		if name != "" && memberName != name {
			return
		}
		if byName[memberName] == nil {
			byName[memberName] = &tenantplane.Member{ObjectMeta: metav1.ObjectMeta{Name: memberName}, Subject: subject}
		}
		byName[memberName].Grants = append(byName[memberName].Grants, grant)
	}
	for _, place := range places {
		for _, binding := range a.Bindings.In(ctx, place) {
			if err := computed.MakeRoom(ctx, len(binding.Subjects)); err != nil {
				return nil, err
			}
			for _, named := range binding.Subjects {
				add(subjectOf(named, binding), grantOf(binding, tenant.Scope))
			}
		}
		for _, provider := range a.ProvidersIn(ctx, place) {
			add(tenantplane.Subject{Kind: "Provider", Name: provider}, tenantplane.Grant{Role: "enrolled", RoleKind: "Enrollment", Project: place.Name, Binding: provider})
		}
	}
	for _, member := range byName {
		member.Grants = slices.Compact(member.Grants)
	}
	return slices.Collect(maps.Values(byName)), nil
}

func subjectOf(named rbacv1.Subject, binding auth.Binding) tenantplane.Subject {
	subject := tenantplane.Subject{Kind: named.Kind, Name: named.Name}
	if _, isInFull := auth.ProjectNamedBy(named); isInFull && named.Kind == rbacv1.ServiceAccountKind {
		subject.Project, subject.Namespace, _ = strings.Cut(named.Namespace, "/")
		return subject
	}
	if named.Kind == rbacv1.ServiceAccountKind {
		subject.Namespace = cmp.Or(named.Namespace, binding.Namespace)
		if binding.Tenant.IsProject() {
			subject.Project = binding.Tenant.Name
		}
	}
	return subject
}

func grantOf(binding auth.Binding, seenFrom scope.Scope) tenantplane.Grant {
	grant := tenantplane.Grant{Role: binding.Role.Name, RoleKind: binding.Role.Kind, Binding: binding.Name}
	if binding.Tenant.IsProject() {
		grant.Project, grant.Namespace = binding.Tenant.Name, binding.Namespace
		return grant
	}
	grant.Organization = binding.Tenant.Name
	if seenFrom.IsProject() {
		grant.Binding = ""
	}
	return grant
}

// An object's name may hold neither a slash nor a percent sign, and a subject's may hold anything.
var nameEscaper = strings.NewReplacer("~", "~0", "/", "~1", "%", "~2")

// nameOfMember is user:NAME, group:NAME, provider:NAME or serviceaccount:PROJECT:NAMESPACE:NAME.
func nameOfMember(subject tenantplane.Subject) string {
	name := subject.Name
	if subject.Kind == rbacv1.ServiceAccountKind {
		name = subject.Project + ":" + subject.Namespace + ":" + name
	}
	return strings.ToLower(subject.Kind) + ":" + nameEscaper.Replace(name)
}
