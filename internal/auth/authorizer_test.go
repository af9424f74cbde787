package auth

import (
	"context"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const createReview = "POST /apis/authorization.k8s.io/v1/subjectaccessreviews"

type verdict struct {
	allowed bool
	reason  string
}

// review asks about attrs as a SubjectAccessReview does, which somebody else creates in a context.
func (f fixture) review(t *testing.T, in scope.Scope, attrs authorizer.AttributesRecord) verdict {
	req := tenantstest.Request(t, tenantstest.Context(t, f.directory, in, tenantstest.User("backend")), createReview)
	decision, reason, err := f.Authorize(req.Context(), attrs)
	require.NoError(t, err)
	return verdict{allowed: decision == authorizer.DecisionAllow, reason: reason}
}

func TestRulesThatNoAuthorizerCanOverrule(t *testing.T) {
	f := newFixture(t)
	chain, err := NewChain(t.Context(), listing("AlwaysAllow"), f.rbac, "test")
	require.NoError(t, err)
	f.Authorizer = NewAuthorizer(chain, f.directory, f.resolver)

	robot, anonymous := tenantstest.User("system:serviceaccount:a/default:robot"), tenantstest.Anonymous()
	for name, test := range map[string]struct {
		attrs authorizer.AttributesRecord
		want  []scope.Scope
	}{
		"no user is allowed nothing":              {attrs: to(nil, "get", "secrets", "")},
		"a service account stays in its project":  {attrs: to(robot, "get", "secrets", ""), want: []scope.Scope{projectA}},
		"a stranger stays out of every tenant":    {attrs: to(anonymous, "get", "secrets", ""), want: []scope.Scope{platform}},
		"and out of their discovery":              {attrs: authorizer.AttributesRecord{User: anonymous, Verb: "get", Path: "/apis"}, want: []scope.Scope{platform}},
		"but may check health under every prefix": {attrs: authorizer.AttributesRecord{User: anonymous, Verb: "get", Path: "/livez"}, want: everywhere},
	} {
		t.Run(name, func(t *testing.T) { assert.ElementsMatch(t, test.want, f.whereAllowed(t, test.attrs)) })
	}
}

func TestOnlyAPlatformWideGrantAllowsImpersonation(t *testing.T) {
	lesser := newFixture(t, adminOfA, adminOfAcme, bindingIn("default", "ClusterRole", "admin"))
	for _, verb := range []string{"impersonate", "impersonate:serviceaccount", "impersonate-on:serviceaccount:get"} {
		attrs := to(alice, verb, "serviceaccounts", "default")
		assert.Empty(t, lesser.whereAllowed(t, attrs), verb)
		assert.Equal(t, everywhere, newFixture(t, adminOfPlatform).whereAllowed(t, attrs), verb)
	}
}

func TestWhoMayEnterAUsersContext(t *testing.T) {
	f := newFixture(t,
		clusterRole("widgets", rule("get", "widgets")), clusterBinding("widgets", rbacv1.Subject{Kind: rbacv1.GroupKind, Name: user.AllAuthenticated}),
		clusterRole("support", rule("get", "users")), clusterBinding("support", rbacv1.Subject{Kind: rbacv1.GroupKind, Name: "support"}))
	for name, test := range map[string]struct {
		caller *user.DefaultInfo
		want   bool
	}{
		"the user of that UID":                  {caller: &user.DefaultInfo{Name: "alice", UID: "id"}, want: true},
		"a user of that name who has no UID":    {caller: &user.DefaultInfo{Name: "id"}, want: true},
		"not one of that name with another UID": {caller: &user.DefaultInfo{Name: "id", UID: "other"}},
		"not somebody else":                     {caller: &user.DefaultInfo{Name: "bob"}},
		"whoever may get users at the platform": {caller: &user.DefaultInfo{Name: "bob", Groups: []string{"support"}}, want: true},
	} {
		t.Run(name, func(t *testing.T) {
			test.caller.Groups = append(test.caller.Groups, user.AllAuthenticated)
			assert.Equal(t, test.want, f.allows(t, scope.ForUser("id"), to(test.caller, "get", "widgets.example.com", "")))
		})
	}
}

func TestWhenAUsersExtrasNameTheTenant(t *testing.T) {
	f := newFixture(t, adminOfA)
	claimingA := InScope(alice, projectA)
	attrs := to(claimingA, "get", "secrets", "")
	within := func(in scope.Scope, caller user.Info, line string) context.Context {
		return tenantstest.Request(t, tenantstest.Context(t, f.directory, in, caller), line).Context()
	}
	backend := tenantstest.User("backend")
	for name, test := range map[string]struct {
		ctx  context.Context
		want bool
	}{
		"in a review at the platform":            {ctx: within(platform, backend, createReview), want: true},
		"in a CEL check, which has no request":   {ctx: t.Context(), want: true},
		"not in a review in another project":     {ctx: within(projectB, backend, createReview)},
		"not for the request to create a review": {ctx: within(platform, claimingA, createReview)},
		"not in a local review": {
			ctx: within(platform, backend, "POST /apis/authorization.k8s.io/v1/namespaces/default/localsubjectaccessreviews"),
		},
		"not in an ordinary request": {ctx: within(platform, claimingA, "GET /api/v1/secrets")},
	} {
		t.Run(name, func(t *testing.T) {
			decision, _, err := f.Authorize(test.ctx, attrs)
			require.NoError(t, err)
			assert.Equal(t, test.want, decision == authorizer.DecisionAllow)
		})
	}
}

func TestAReviewWithPartialExtrasIsDenied(t *testing.T) {
	partial := &user.DefaultInfo{Name: "alice", Extra: map[string][]string{"iam.miloapis.com/parent-name": {"a"}}}
	answer := newFixture(t, adminOfPlatform).review(t, platform, to(partial, "get", "secrets", ""))
	assert.False(t, answer.allowed)
	assert.Contains(t, answer.reason, "must have one value each")
}

func TestATenantsReviewDoesNotNameThePlatformsBindings(t *testing.T) {
	for name, test := range map[string]struct {
		grant runtime.Object
		in    scope.Scope
		want  string
	}{
		"the platform's, to a project":     {grant: adminOfPlatform, in: projectA, want: "allowed by a platform grant"},
		"the platform's, to itself":        {grant: adminOfPlatform, in: platform, want: `ClusterRole "admin"`},
		"the organization's, to a project": {grant: adminOfAcme, in: projectA, want: "allowed by a grant in the project's organization"},
		"a project's own, to a project":    {grant: adminOfA, in: projectA, want: `ClusterRole "admin"`},
	} {
		t.Run(name, func(t *testing.T) {
			answer := newFixture(t, test.grant).review(t, test.in, to(alice, "get", "secrets", ""))
			assert.True(t, answer.allowed)
			assert.Contains(t, answer.reason, test.want)
		})
	}
}

func TestWhichTenantAWebhookIsToldOf(t *testing.T) {
	for name, test := range map[string]struct {
		in, want scope.Scope
		verb     string
	}{
		"that of the URL, whatever the user claims": {in: projectA, verb: "get", want: projectA},
		"none at the platform":                      {in: platform, verb: "get", want: platform},
		"none for impersonation":                    {in: projectA, verb: "impersonate", want: platform},
	} {
		t.Run(name, func(t *testing.T) {
			var told scope.Scope
			f := newFixture(t)
			f.Authorizer = NewAuthorizer(&Chain{AuthorizerFunc: func(_ context.Context, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
				var err error
				told, err = scope.FromExtras(attrs.GetUser().GetExtra())
				return authorizer.DecisionAllow, "", err
			}}, f.directory, f.resolver)
			require.True(t, f.allows(t, test.in, to(InScope(alice, projectB), test.verb, "serviceaccounts", "")))
			assert.Equal(t, test.want, told)
		})
	}
}

func TestAUserWhoIsPlacedAgainIsOnlyInTheLastTenant(t *testing.T) {
	web, alice := scope.ForProject("web"), tenantstest.User("alice")
	placed := InTenant(alice, web, "acme")
	for name, test := range map[string]struct {
		in           scope.Scope
		organization string
	}{
		"the same":                   {in: web, organization: "acme"},
		"a sibling":                  {in: scope.ForProject("shop"), organization: "acme"},
		"a later tenant of the name": {in: web, organization: "other"},
		"the platform":               {in: scope.ForPlatform()},
	} {
		want, got := InTenant(alice, test.in, test.organization).GetExtra(), InTenant(placed, test.in, test.organization).GetExtra()
		assert.True(t, maps.EqualFunc(want, got, slices.Equal), "%s: %v", name, got)
	}
}
