package customers

import (
	"cmp"
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func (a API) newMemberships() computed[*tenantplane.Membership] {
	return computed[*tenantplane.Membership]{
		resource: kinds.Memberships, empty: &tenantplane.Membership{}, list: &tenantplane.MembershipList{},
		mirror: a.Mirror, catchUp: a.Directory.CatchUp, compute: a.memberships,
		table: table[*tenantplane.Membership]{
			columns: []string{"Organization", "Project", "Roles", "State"},
			cells: func(m *tenantplane.Membership) []string {
				return []string{m.Organization, m.Project, strings.Join(m.Roles, ","), m.State}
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
		if err := cmp.Or(err, makeRoom(ctx, 1)); err != nil {
			return nil, err
		}
		membership := &tenantplane.Membership{
			ObjectMeta: metav1.ObjectMeta{
				Name: strings.ToLower(string(s.Type)) + "-" + s.Name, Labels: tenant.Labels, CreationTimestamp: tenant.CreationTimestamp,
			},
			Organization: tenant.Organization, State: state, Roles: sets.List(held),
		}
		if s.IsProject() {
			membership.Project = s.Name
		}
		found = append(found, membership)
	}
	return found, nil
}
