package streams

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/serving/guard"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

var (
	projectA = scope.ForProject("a")
	projectB = scope.ForProject("b")
	alice    = tenantstest.User("alice")
)

// server is what an open watch depends on. A test changes it in mid-watch.
type server struct {
	*Streams
	t                                *testing.T
	before                           *directory.Directory
	isHiding, isSignedOut, isRefused atomic.Bool
}

func newServer(t *testing.T) *server {
	s := &server{t: t, before: tenantstest.Directory(t, tenantstest.Project("a", "acme", tenants.Active))}
	grants := &auth.Chain{AuthorizerFunc: func(ctx context.Context, _ authorizer.Attributes) (authorizer.Decision, string, error) {
		if s.isRefused.Load() || !request.Scope(ctx).IsProject() {
			return authorizer.DecisionNoOpinion, "", nil
		}
		return authorizer.DecisionAllow, "", nil
	}}
	s.Streams = &Streams{
		Directory:   s.before,
		Guard:       &guard.Guard{Authorizer: auth.NewAuthorizer(grants, s.before, tenantstest.Resolver(t)), ViewOf: s.viewOf, IsEnforced: true},
		LongRunning: func(_ *http.Request, info *apirequest.RequestInfo) bool { return info.Verb == "watch" },
		Authenticator: authenticator.RequestFunc(func(*http.Request) (*authenticator.Response, bool, error) {
			return &authenticator.Response{User: alice}, !s.isSignedOut.Load(), nil
		}),
	}
	return s
}

func (s *server) viewOf(in scope.Scope) discovery.View {
	policy := &v1alpha1.DiscoveryContextPolicy{}
	if s.isHiding.Load() {
		policy.Spec.Rules = []v1alpha1.Rule{{Group: "*", Resources: []string{"*"}, Contexts: []scope.Type{scope.Platform}}}
	}
	return discovery.NewResolver([]discovery.Policy{{DiscoveryContextPolicy: policy}}, nil).View(in, nil)
}

// whileWatching runs during inside a watch of project a, and reports whether the watch was ended.
func (s *server) whileWatching(path string, during func()) (ended bool) {
	req := tenantstest.Request(s.t, tenantstest.Context(s.t, s.before, projectA, alice), "GET "+path+"?watch=true")
	_, _, err := s.AuthenticateRequest(req)
	require.NoError(s.t, err)
	answer := httptest.NewRecorder()
	request.Chain(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		during()
		ended = req.Context().Err() != nil
	}), request.Step{Serve: s.Guard.Serve}, request.Step{Serve: s.Serve}).ServeHTTP(answer, req)
	require.Equal(s.t, http.StatusOK, answer.Code)
	return ended
}

func TestAWatchEndsWithItsCallersAccess(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*server)
		ended  bool
	}{
		"nothing changes":      {change: func(*server) {}},
		"the token is revoked": {change: func(s *server) { s.isSignedOut.Store(true) }, ended: true},
		"the grant is revoked": {change: func(s *server) { s.isRefused.Store(true) }, ended: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			synctest.Test(t, func(t *testing.T) {
				s.t = t
				assert.Equal(t, test.ended, s.whileWatching("/api/v1/secrets", func() {
					time.Sleep(time.Minute)
					test.change(s)
					time.Sleep(2*recheckEvery + time.Second)
				}))
			})
		})
	}
}

func TestAWatchEndsWithItsTenant(t *testing.T) {
	reborn := tenantstest.Project("a", "other", tenants.Active)
	reborn.UID = "another-uid"
	for name, test := range map[string]struct {
		now   *directory.Directory
		ended bool
	}{
		"another project goes":                {now: tenantstest.Directory(t, tenantstest.Project("a", "acme", tenants.Active))},
		"its project is being deleted":        {now: tenantstest.Directory(t, tenantstest.Project("a", "acme", tenants.Terminating))},
		"its project is gone":                 {now: tenantstest.Directory(t), ended: true},
		"a new project has taken up the name": {now: tenantstest.Directory(t, reborn), ended: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			assert.Equal(t, test.ended, s.whileWatching("/api/v1/secrets", func() {
				s.Directory = test.now
				s.TenantChanged(projectA)
			}), "a change during the watch")
			assert.Equal(t, test.ended, s.whileWatching("/api/v1/secrets", func() {}), "a change just before it")
		})
	}
}

func TestAWatchEndsWhenEnforcedPolicyHidesItsResource(t *testing.T) {
	for name, test := range map[string]struct {
		path  string
		hides bool
		ended bool
	}{
		"it is still shown":         {path: "/api/v1/secrets"},
		"it is hidden":              {path: "/api/v1/secrets", hides: true, ended: true},
		"policy has no say over it": {path: "/apis/rbac.authorization.k8s.io/v1/roles", hides: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			assert.Equal(t, test.ended, s.whileWatching(test.path, func() {
				s.isHiding.Store(test.hides)
				s.PolicyChanged()
			}))
		})
	}
}

func TestWatchesAreCountedByTenantAndResource(t *testing.T) {
	streams := newServer(t)
	var counts []int
	streams.whileWatching("/api/v1/secrets", func() {
		counts = []int{streams.Count(projectA, kinds.Secrets), streams.Count(projectA, kinds.Leases), streams.Count(projectB, kinds.Secrets)}
	})
	assert.Equal(t, []int{1, 0, 0}, counts)
	assert.Empty(t, streams.open, "nothing is kept for a tenant with no watch")
}
