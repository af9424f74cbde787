package tenants_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestWhichLimitWins(t *testing.T) {
	plan := func(name string, limits tenantplane.PlanLimits) *tenantplane.Plan {
		return &tenantplane.Plan{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: tenantplane.PlanSpec{Limits: limits}}
	}
	flag := limits.Objects.Default
	for name, test := range map[string]struct {
		annotation, ofProject, ofOrganization string
		want                                  int64
		wantPlan                              string
	}{
		"the flag":                             {want: flag},
		"the organization's plan":              {ofOrganization: "kinds", want: 20, wantPlan: "kinds"},
		"a named kind, with no group":          {ofOrganization: "leases", want: 3, wantPlan: "leases"},
		"the project's plan":                   {ofProject: "kinds", ofOrganization: "leases", want: 20, wantPlan: "kinds"},
		"a project's plan that says nothing":   {ofProject: "silent", ofOrganization: "leases", want: 3, wantPlan: "leases"},
		"a project's plan that does not exist": {ofProject: "gone", ofOrganization: "kinds", want: 20, wantPlan: "kinds"},
		"the annotation":                       {annotation: "0", ofProject: "leases", want: 0},
	} {
		t.Run(name, func(t *testing.T) {
			project, organization := tenantstest.Project("a", "acme", tenants.Active), tenantstest.Organization("acme", tenants.Active)
			project.Labels[tenantplane.PlanLabel], organization.Labels[tenantplane.PlanLabel] = test.ofProject, test.ofOrganization
			if test.annotation != "" {
				project.Annotations[limits.Objects.Annotation()] = test.annotation
			}
			directory := tenantstest.Directory(t, project, organization,
				plan("silent", tenantplane.PlanLimits{}),
				plan("kinds", tenantplane.PlanLimits{ObjectsPerKind: new(int64(20))}),
				plan("leases", tenantplane.PlanLimits{ObjectsPerKind: new(int64(50)), Objects: map[string]int64{"leases": 3}}))

			want := limits.InForce{Limit: limits.Objects, Value: test.want, Plan: test.wantPlan}
			assert.Equal(t, want, directory.Cached(scope.ForProject("a")).ObjectLimit(kinds.Leases))
			assert.Equal(t, limits.Grants.Default, directory.Cached(scope.ForOrganization("acme")).ObjectLimit(kinds.RoleBindings).Value, "a plan does not limit an organization's own grants")
		})
	}
}

func TestInherit(t *testing.T) {
	project := labels.Set{"tenantplane.io/tier": "tin", "tenantplane.io/empty": ""}
	organization := labels.Set{"tenantplane.io/tier": "gold", "tenantplane.io/empty": "x", "tenantplane.io/region": "eu", "team": "a"}
	assert.Equal(t, labels.Set{"tenantplane.io/tier": "tin", "tenantplane.io/empty": "", "tenantplane.io/region": "eu"}, tenants.Inherit(project, organization))
	assert.Len(t, project, 2, "the informer's labels are shared")
}

func TestAPlanLimitsAnOrganizationOnlyWithItsOwnRows(t *testing.T) {
	plan := &tenantplane.Plan{Spec: tenantplane.PlanSpec{Limits: tenantplane.PlanLimits{Projects: new(int64(3)), Watches: new(int64(5))}}}
	organization := tenants.FromOrganization(tenantstest.Organization("acme", tenants.Active))
	organization.Plans, organization.Defaults = []*tenantplane.Plan{plan}, limits.NewDefaults()
	assert.EqualValues(t, 3, organization.Limit(limits.Projects).Value)
	assert.Equal(t, limits.Watches.Default, organization.Limit(limits.Watches).Value)
}
