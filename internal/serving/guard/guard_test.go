package guard

import (
	"cmp"
	"context"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	rbacPath   = "/apis/rbac.authorization.k8s.io/v1"
	ownKinds   = "/apis/resourcemanager.miloapis.com/v1alpha1"
	crdsPath   = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	getSecrets = "GET /api/v1/secrets"
)

func TestWhatEachContextServes(t *testing.T) {
	directory := newDirectory(t)
	for name, test := range map[string]struct {
		in      scope.Scope
		request string
		want    int
	}{
		"the platform serves its metrics":   {in: platform, request: "GET /metrics", want: http.StatusOK},
		"the platform serves organizations": {in: platform, request: "GET " + ownKinds + "/organizations", want: http.StatusOK},

		"a project serves its secrets":          {in: projectA, request: getSecrets, want: http.StatusOK},
		"a project serves discovery":            {in: projectA, request: "GET /apis", want: http.StatusOK},
		"a project serves health":               {in: projectA, request: "GET /readyz", want: http.StatusOK},
		"a project serves backends":             {in: projectA, request: "GET /apis/backend.example.com/v1/things", want: http.StatusOK},
		"a project reads definitions":           {in: projectA, request: "GET " + crdsPath, want: http.StatusOK},
		"a project cannot create a definition":  {in: projectA, request: "POST " + crdsPath, want: http.StatusForbidden},
		"a project has no projects":             {in: projectA, request: "GET " + ownKinds + "/projects", want: http.StatusNotFound},
		"a project has no metrics":              {in: projectA, request: "GET /metrics", want: http.StatusNotFound},
		"an organization serves its projects":   {in: acme, request: "POST " + ownKinds + "/projects", want: http.StatusOK},
		"an organization has no secrets":        {in: acme, request: getSecrets, want: http.StatusNotFound},
		"an organization has no cluster roles":  {in: acme, request: "GET " + rbacPath + "/clusterroles", want: http.StatusNotFound},
		"an organization writes its own grants": {in: acme, request: "POST " + rbacPath + "/namespaces/organization-acme/roles", want: http.StatusOK},
		"an organization cannot read another's": {in: acme, request: "GET " + rbacPath + "/namespaces/organization-other/roles", want: http.StatusForbidden},
		"nor write the platform's":              {in: acme, request: "POST " + rbacPath + "/namespaces/default/rolebindings", want: http.StatusForbidden},
		"it lists grants with no namespace":     {in: acme, request: "GET " + rbacPath + "/roles", want: http.StatusOK},
		"it watches grants with no namespace":   {in: acme, request: "GET " + rbacPath + "/roles?watch=true", want: http.StatusOK},
		"it cannot delete with no namespace":    {in: acme, request: "DELETE " + rbacPath + "/roles", want: http.StatusForbidden},
		"a user has no secrets":                 {in: scope.ForUser("alice"), request: getSecrets, want: http.StatusNotFound},

		"all projects are listed":          {in: allProjects, request: getSecrets, want: http.StatusOK},
		"all projects cannot be written":   {in: allProjects, request: "DELETE /api/v1/namespaces/default/secrets", want: http.StatusForbidden},
		"all projects have no backends":    {in: allProjects, request: "GET /apis/backend.example.com/v1/things", want: http.StatusNotFound},
		"nor the discovery of any backend": {in: allProjects, request: "GET /apis/backend.example.com/v1", want: http.StatusNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			// No grant is larger than this one, and it opens nothing.
			ctx := requestIn(t, directory, test.in, tenantstest.User("root", user.SystemPrivilegedGroup))
			code, passed := serve(&Guard{}, tenantstest.Request(t, ctx, test.request))
			assert.Equal(t, test.want, code)
			assert.Equal(t, test.want == http.StatusOK, passed != nil, "whether it was passed on")
		})
	}
}

func TestOnlyATenantThatIsReadyIsServed(t *testing.T) {
	directory := newDirectory(t,
		tenantstest.Project("new", "acme", tenants.Initializing), tenantstest.Project("unwell", "acme", tenants.NotReady),
		tenantstest.Project("leaving", "acme", tenants.Terminating), tenantstest.Project("abandoned", "acme", tenants.Abandoned))
	for name, test := range map[string]struct {
		project, request string
		caller           user.Info
		want             int
	}{
		"an unknown project":                       {project: "missing", want: http.StatusNotFound},
		"one that is not yet set up":               {project: "new", want: http.StatusServiceUnavailable},
		"one that stopped being ready":             {project: "unwell", want: http.StatusServiceUnavailable},
		"one deleted before it was set up":         {project: "abandoned", want: http.StatusServiceUnavailable},
		"one that is being deleted":                {project: "leaving", want: http.StatusOK},
		"the server sets a project up":             {project: "new", caller: tenantstest.Server(), want: http.StatusOK},
		"the server's name is not enough":          {project: "new", caller: tenantstest.User(user.APIServerUser), want: http.StatusServiceUnavailable},
		"a user is told that a project is missing": {project: "missing", request: "GET /version", want: http.StatusNotFound},
		"a stranger is not":                        {project: "missing", request: "GET /version", caller: tenantstest.Anonymous(), want: http.StatusOK},
		"but is guarded on every other path":       {project: "a", request: "GET /metrics", caller: tenantstest.Anonymous(), want: http.StatusNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			// The wait for a tenant that never becomes ready takes no time on this clock.
			synctest.Test(t, func(t *testing.T) {
				ctx := requestIn(t, directory, scope.ForProject(test.project), cmp.Or(test.caller, alice))
				request.From(ctx).IsStranger = auth.IsAnonymous(request.Caller(ctx))
				code, passed := serve(&Guard{}, tenantstest.Request(t, ctx, cmp.Or(test.request, getSecrets)))
				assert.Equal(t, test.want, code)
				assert.Equal(t, test.want == http.StatusOK, passed != nil, "whether it was passed on")
			})
		})
	}
}

func TestTheGuardReplacesATenantThatImpersonationNamed(t *testing.T) {
	for _, in := range []scope.Scope{projectA, acme, platform} {
		ctx := requestIn(t, newDirectory(t), in, auth.InScope(alice, projectB))
		_, passed := serve(&Guard{}, tenantstest.Request(t, ctx, "GET /apis"))
		require.NotNil(t, passed)
		caller := request.Caller(passed.Context())
		named, err := scope.FromExtras(caller.GetExtra())
		require.NoError(t, err)
		assert.Equal(t, in, named)
	}
}

func TestOnlyATenantsOpenAPIHashIsDropped(t *testing.T) {
	for name, test := range map[string]struct {
		in           scope.Scope
		target, want string
	}{
		"a tenant's document": {in: projectA, target: "/openapi/v3/api/v1?hash=old", want: "/openapi/v3/api/v1"},
		"the platform's":      {in: platform, target: "/openapi/v3/api/v1?hash=old", want: "/openapi/v3/api/v1?hash=old"},
		"a tenant's list":     {in: projectA, target: "/api/v1/secrets?limit=1", want: "/api/v1/secrets?limit=1"},
	} {
		t.Run(name, func(t *testing.T) {
			_, passed := serve(&Guard{}, tenantstest.Request(t, requestIn(t, newDirectory(t), test.in, alice), "GET "+test.target))
			require.NotNil(t, passed)
			assert.Equal(t, test.want, passed.URL.String())
		})
	}
}

func TestARefusalSaysMoreOnlyToThoseWhoMayKnow(t *testing.T) {
	missing := scope.ForProject("missing")
	denyAll := auth.NewAuthorizer(&auth.Chain{AuthorizerFunc: func(context.Context, authorizer.Attributes) (authorizer.Decision, string, error) {
		return authorizer.DecisionDeny, "a reason", nil
	}}, newDirectory(t), tenantstest.Resolver(t))
	for name, test := range map[string]struct {
		in                scope.Scope
		verb, reason      string
		isStranger, is404 bool
	}{
		"an operator in an unknown project": {in: missing, verb: "get", reason: "a reason", is404: true},
		"a stranger in an unknown project":  {in: missing, verb: "get", isStranger: true},
		"a stranger in a project":           {in: projectA, verb: "get", isStranger: true},
		"a member":                          {in: projectA, verb: "get", reason: "a reason"},
		"impersonation":                     {in: missing, verb: "impersonate"},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := requestIn(t, newDirectory(t), test.in, alice)
			g := &Guard{Authorizer: denyAll, IsStranger: func(context.Context) bool { return test.isStranger }}
			decision, reason, err := g.ForRequests(ctx, authorizer.AttributesRecord{User: alice, Verb: test.verb, Path: "/metrics"})
			require.NoError(t, err)
			assert.Equal(t, authorizer.DecisionDeny, decision)
			assert.Equal(t, test.reason, reason)
			assert.Equal(t, test.is404, apierrors.IsNotFound(request.From(ctx).Refusal))
		})
	}
}
