package guard

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/auth"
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

// hiding shows tenants nothing at all.
func hiding(s scope.Scope) discovery.View {
	policy := &v1alpha1.DiscoveryContextPolicy{Spec: v1alpha1.PolicySpec{
		Rules: []v1alpha1.Rule{{Group: "*", Resources: []string{"*"}, Contexts: []scope.Type{scope.Platform}}},
	}}
	return discovery.NewResolver([]discovery.Policy{{DiscoveryContextPolicy: policy}}, nil).View(s, nil)
}

// showing is the shipped policy.
func showing(s scope.Scope) discovery.View { return discovery.NewResolver(nil, nil).View(s, nil) }

// serve returns the code of a filter's answer, and the request that it passed on, if any.
func serve(filter func(next http.Handler) http.Handler, req *http.Request) (code int, passed *http.Request) {
	w := httptest.NewRecorder()
	filter(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { passed = req })).ServeHTTP(w, req)
	return w.Code, passed
}

// grantingOnly gives one user a platform grant for everything.
func grantingOnly(name string) *auth.Authorizer {
	return auth.NewAuthorizer(&auth.Chain{AuthorizerFunc: func(_ context.Context, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
		if attrs.GetUser().GetName() == name {
			return authorizer.DecisionAllow, "", nil
		}
		return authorizer.DecisionNoOpinion, "", nil
	}})
}
