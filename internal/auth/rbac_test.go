package auth

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

var everywhere = []scope.Scope{platform, acme, other, projectA, projectB, theirs, allProjects, scope.ForUser("alice-uid")}

// whereAllowed returns the contexts that allow a request.
func (f fixture) whereAllowed(t *testing.T, attrs authorizer.AttributesRecord) []scope.Scope {
	return slices.DeleteFunc(slices.Clone(everywhere), func(in scope.Scope) bool { return !f.allows(t, in, attrs) })
}

func TestWhereAGrantHolds(t *testing.T) {
	listRoles := rule("list", "roles")
	inTeam := tenantstest.In("a", bindingIn("team", "ClusterRole", "admin"))
	teamRole := tenantstest.In("a", bindingIn("team", "Role", "own"))
	ownRole := tenantstest.In("a", clusterBinding("own", toAlice))
	for name, test := range map[string]struct {
		objects   []runtime.Object
		namespace string
		want      []scope.Scope
	}{
		"no grant holds nowhere":                     {},
		"a platform grant holds everywhere":          {objects: []runtime.Object{adminOfPlatform}, want: everywhere},
		"so does one to a group":                     {objects: []runtime.Object{clusterBinding("admin", rbacv1.Subject{Kind: rbacv1.GroupKind, Name: "staff"})}, want: everywhere},
		"a group of the user's name is not the user": {objects: []runtime.Object{clusterBinding("admin", rbacv1.Subject{Kind: rbacv1.GroupKind, Name: "alice"})}},
		"a platform RoleBinding stays at the platform": {
			objects: []runtime.Object{bindingIn("team", "ClusterRole", "admin")}, namespace: "team", want: []scope.Scope{platform},
		},
		"an organization's grant holds in it and in its projects": {
			objects: []runtime.Object{adminOfAcme}, namespace: "team", want: []scope.Scope{acme, projectA, projectB},
		},
		"and not in the platform namespace that stores it": {
			objects: []runtime.Object{adminOfAcme}, namespace: "organization-acme", want: []scope.Scope{acme, projectA, projectB},
		},
		"a project's grant holds only there":             {objects: []runtime.Object{adminOfA}, want: []scope.Scope{projectA}},
		"a project's RoleBinding holds in its namespace": {objects: []runtime.Object{inTeam}, namespace: "team", want: []scope.Scope{projectA}},
		"and in no other namespace":                      {objects: []runtime.Object{inTeam}, namespace: "default"},
		"a project's namespace cannot pass for an organization's": {
			objects:   []runtime.Object{tenantstest.In("a", bindingIn("organization-other", "ClusterRole", "admin"))},
			namespace: "organization-other", want: []scope.Scope{projectA},
		},
		"a binding finds its project's Role": {
			objects: []runtime.Object{teamRole, tenantstest.In("a", roleInTeam("own", listRoles))}, namespace: "team", want: []scope.Scope{projectA},
		},
		"and neither another project's nor the platform's": {
			objects: []runtime.Object{teamRole, tenantstest.In("b", roleInTeam("own", listRoles)), roleInTeam("own", listRoles)}, namespace: "team",
		},
		"a binding finds its project's ClusterRole": {
			objects: []runtime.Object{ownRole, tenantstest.In("a", clusterRole("own", listRoles))}, want: []scope.Scope{projectA},
		},
		"and not another project's":                    {objects: []runtime.Object{ownRole, tenantstest.In("b", clusterRole("own", listRoles))}},
		"a project's ClusterRole hides the platform's": {objects: []runtime.Object{adminOfA, tenantstest.In("a", clusterRole("admin"))}},
		"but cannot widen a platform grant": {
			objects: []runtime.Object{clusterBinding("reader", toAlice), tenantstest.In("a", clusterRole("reader", listRoles))},
		},
	} {
		t.Run(name, func(t *testing.T) {
			attrs := to(alice, "list", kinds.Roles.String(), test.namespace)
			assert.ElementsMatch(t, test.want, newFixture(t, test.objects...).whereAllowed(t, attrs))
		})
	}
}

func TestWhatATenantsOwnGrantCanAllow(t *testing.T) {
	f := newFixture(t, adminOfAcme, adminOfA)
	for name, test := range map[string]struct {
		in             scope.Scope
		verb, resource string
		want           bool
	}{
		"a project's secrets":                 {in: projectA, verb: "delete", resource: "secrets", want: true},
		"a project's custom resources":        {in: projectA, verb: "create", resource: "widgets.example.com", want: true},
		"a backend that keeps projects apart": {in: projectA, verb: "get", resource: "things.apart.example.com", want: true},
		"not a backend that does not":         {in: projectA, verb: "get", resource: "things.shared.example.com"},
		"reading definitions":                 {in: projectA, verb: "get", resource: kinds.CRDs.String(), want: true},
		"not changing them":                   {in: projectA, verb: "update", resource: kinds.CRDs.String()},
		"not a platform-wide kind":            {in: projectA, verb: "get", resource: kinds.APIServices.String()},
		"an organization's projects":          {in: acme, verb: "create", resource: kinds.Projects.String(), want: true},
		"binding a ClusterRole":               {in: acme, verb: "bind", resource: kinds.ClusterRoles.String(), want: true},
		"not changing one":                    {in: acme, verb: "update", resource: kinds.ClusterRoles.String()},
		"not the platform's secrets":          {in: acme, verb: "get", resource: "secrets"},
		"not the platform's custom resources": {in: acme, verb: "get", resource: "widgets.example.com"},
		"not a backend from an organization":  {in: acme, verb: "get", resource: "things.apart.example.com"},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, test.want, f.allows(t, test.in, to(alice, test.verb, test.resource, "")))
		})
	}
}

func TestOnlyThePlatformGrantsAURL(t *testing.T) {
	getMetrics := authorizer.AttributesRecord{User: alice, Verb: "get", Path: "/metrics"}
	assert.Empty(t, newFixture(t, adminOfAcme, adminOfA).whereAllowed(t, getMetrics))
	assert.Equal(t, everywhere, newFixture(t, adminOfPlatform).whereAllowed(t, getMetrics))
}

func TestGrantsHoldOnlyWhileTheirTenantIsServed(t *testing.T) {
	for phase, want := range map[tenants.Phase]bool{
		tenants.Active: true, tenants.Terminating: true, tenants.Initializing: false, tenants.NotReady: false, tenants.Abandoned: false,
	} {
		t.Run(string(phase), func(t *testing.T) {
			// A review asks without waiting for the tenant.
			attrs := to(InScope(alice, scope.ForProject("p")), "get", "secrets", "")
			project := newFixture(t, tenantstest.Project("p", "acme", phase), tenantstest.In("p", clusterBinding("admin", toAlice)))
			assert.Equal(t, want, project.review(t, platform, attrs).allowed, "a project's grant")

			organization := newFixture(t, tenantstest.Organization("o", phase), tenantstest.Project("p", "o", tenants.Active),
				bindingIn("organization-o", "ClusterRole", "admin"))
			assert.Equal(t, want, organization.review(t, platform, attrs).allowed, "its organization's grant")
		})
	}
}

func TestHavingCreatedATenantIsNoGrant(t *testing.T) {
	project, organization := tenantstest.Project("p", "acme", tenants.Active), tenantstest.Organization("o", tenants.Active)
	for _, tenant := range []metav1.Object{project, organization} {
		tenant.GetAnnotations()[tenants.CreatorAnnotation] = "alice"
		tenant.SetCreationTimestamp(metav1.Now())
	}
	f := newFixture(t, project, organization, clusterRole(tenants.OwnerRole, rule("*", "*")))
	for _, in := range []scope.Scope{scope.ForProject("p"), scope.ForOrganization("o")} {
		assert.False(t, f.allows(t, in, to(alice, "list", "rolebindings.rbac.authorization.k8s.io", "")), in)
	}
}

func TestRulesAreListedForTheRequestsContext(t *testing.T) {
	for name, test := range map[string]struct {
		grant           runtime.Object
		in              scope.Scope
		resources, urls int
	}{
		"a platform grant, with its URLs":     {grant: adminOfPlatform, in: projectA, resources: 1, urls: 1},
		"a project's grant, without them":     {grant: adminOfA, in: projectA, resources: 1},
		"an organization's, in its project":   {grant: adminOfAcme, in: projectA, resources: 1},
		"nothing of another project's grants": {grant: adminOfA, in: projectB},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, test.grant)
			resources, urls, incomplete, err := f.RulesFor(tenantstest.Context(t, f.directory, test.in, alice), alice, "default")
			require.NoError(t, err)
			assert.False(t, incomplete)
			assert.Len(t, resources, test.resources)
			assert.Len(t, urls, test.urls)
		})
	}
}

func TestARequestsOwnTenantLendsNoGrantsToAnother(t *testing.T) {
	f := newFixture(t, adminOfAcme)
	ctx := tenantstest.Context(t, f.directory, projectA, alice)
	_, err := request.FindTenant(ctx)
	require.NoError(t, err)

	decision, _, err := f.Authorize(scope.WithScope(ctx, theirs), to(alice, "get", "secrets", ""))
	require.NoError(t, err)
	assert.Equal(t, authorizer.DecisionNoOpinion, decision)
}

func TestTheRulesOfOneUserAreBounded(t *testing.T) {
	// large has just over half as many rules as a user may have. Only its last grants anything.
	large := func(name, resource string) runtime.Object {
		filler := slices.Repeat([]rbacv1.PolicyRule{rule("get", "filler")}, maxRulesInTests/2)
		return tenantstest.In("a", clusterRole(name, append(filler, rule("get", resource))...))
	}
	bound := func(name, role string) runtime.Object {
		binding := clusterBinding(role, toAlice)
		binding.Name = name
		return tenantstest.In("a", binding)
	}
	long := rule("get", "secrets")
	long.Verbs = append(long.Verbs, strings.Repeat("x", ruleBytes*maxRulesInTests))
	for name, test := range map[string]struct {
		objects []runtime.Object
		allowed bool
	}{
		"one role, bound many times, counts once": {objects: []runtime.Object{
			large("x", "leases"), bound("1", "x"), bound("2", "x"), bound("3", "x"), bound("4", "reader"),
		}, allowed: true},
		"different roles add up":        {objects: []runtime.Object{large("x", "leases"), large("y", "secrets"), bound("1", "x"), bound("2", "y")}},
		"a long rule counts as several": {objects: []runtime.Object{tenantstest.In("a", clusterRole("x", long)), bound("1", "x")}},
		"the organization's still hold": {objects: []runtime.Object{tenantstest.In("a", clusterRole("x", long)), bound("1", "x"), adminOfAcme}, allowed: true},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, test.allowed, newFixture(t, test.objects...).allows(t, projectA, to(alice, "get", "secrets", "")))
		})
	}
}
