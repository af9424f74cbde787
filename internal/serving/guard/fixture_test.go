package guard

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

var (
	platform    = scope.ForPlatform()
	acme        = scope.ForOrganization("acme")
	projectA    = scope.ForProject("a")
	projectB    = scope.ForProject("b")
	allProjects = scope.ForAllProjects()

	alice = tenantstest.User("alice")
)

// newDirectory holds acme, its projects a and b, and more.
func newDirectory(t *testing.T, more ...runtime.Object) *directory.Directory {
	return tenantstest.Directory(t, append(more,
		tenantstest.Organization("acme", tenants.Active),
		tenantstest.Project("a", "acme", tenants.Active),
		tenantstest.Project("b", "acme", tenants.Active),
	)...)
}

// serve returns the code of the guard's answer, and the request that it passed on, if any.
func serve(g *Guard, req *http.Request) (code int, passed *http.Request) {
	w := httptest.NewRecorder()
	request.Chain(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { passed = req }), request.Step{Serve: g.Serve}).ServeHTTP(w, req)
	return w.Code, passed
}

// requestIn is to a server with the CRD of widgets, and a backend.
func requestIn(t *testing.T, directory *directory.Directory, in scope.Scope, caller user.Info) context.Context {
	return tenantstest.ContextWith(t, directory, tenantstest.Resolver(t, tenantstest.CRD("Widget", "v1"), tenantstest.Backend("backend.example.com", "")), in, caller)
}

// hiding shows tenants nothing at all.
func hiding(s scope.Scope) discovery.View {
	policy := &v1alpha1.DiscoveryContextPolicy{Spec: v1alpha1.PolicySpec{
		Rules: []v1alpha1.Rule{{Group: "*", Resources: []string{"*"}, Contexts: []scope.Type{scope.Platform}}},
	}}
	return discovery.NewResolver([]discovery.Policy{{DiscoveryContextPolicy: policy}}, nil).View(s, nil)
}

// showing is the shipped policy.
func showing(s scope.Scope) discovery.View { return discovery.NewResolver(nil, nil).View(s, nil) }

// grantingOnly gives one user a platform grant for everything.
func grantingOnly(t *testing.T, name string) *auth.Authorizer {
	return auth.NewAuthorizer(&auth.Chain{AuthorizerFunc: func(_ context.Context, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
		if attrs.GetUser().GetName() == name {
			return authorizer.DecisionAllow, "", nil
		}
		return authorizer.DecisionNoOpinion, "", nil
	}}, newDirectory(t), tenantstest.Resolver(t))
}
