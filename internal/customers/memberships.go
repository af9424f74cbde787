package customers

import (
	"cmp"
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/customers/computed"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func (a API) newMemberships() computed.Resource[*tenantplane.Membership] {
	return computed.Resource[*tenantplane.Membership]{
		Name: kinds.Memberships, Empty: &tenantplane.Membership{}, EmptyList: &tenantplane.MembershipList{},
		Mirror: a.Mirror, CatchUp: a.Directory.CatchUp, Compute: a.memberships,
		Table: computed.Table[*tenantplane.Membership]{
			Columns: []string{"Organization", "Project", "Roles", "State", "Plan"},
			Cells: func(m *tenantplane.Membership) []string {
				return []string{m.Organization, m.Project, strings.Join(m.Roles, ","), m.State, m.Plan}
			},
		},
	}
}

func (a API) memberships(ctx context.Context, _ string) (found []*tenantplane.Membership, _ error) {
	bindings, err := a.Bindings.Naming(ctx, request.Caller(ctx))
	if err != nil {
		return nil, err
	}
	roles := map[scope.Scope]sets.Set[string]{}
	for _, binding := range bindings {
		roles[binding.Tenant] = sets.New(binding.Role.Name).Union(roles[binding.Tenant])
	}
	for s, held := range roles {
		tenant := a.Directory.Cached(s)
		if tenant == nil || !tenant.Phase.IsServed() {
			continue
		}
		state, err := a.stateOf(ctx, tenant)
		if err := cmp.Or(err, computed.MakeRoom(ctx, 1)); err != nil {
			return nil, err
		}
		membership := &tenantplane.Membership{
			ObjectMeta: metav1.ObjectMeta{
				Name: nameOfMembership(s), Labels: tenant.Labels, CreationTimestamp: tenant.CreationTimestamp,
			},
			Organization: tenant.Organization, Plan: tenant.Plan(), State: state, Roles: sets.List(held),
		}
		if s.IsProject() {
			membership.Project = s.Name
		}
		found = append(found, membership)
	}
	return found, nil
}

func nameOfMembership(tenant scope.Scope) string {
	return tenantplane.MembershipName(string(tenant.Type), tenant.Name)
}
