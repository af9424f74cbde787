package guard

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// whileWatching runs during inside a watch of project a, and reports whether the watch was ended.
func whileWatching(t *testing.T, streams *Streams, directory *directory.Directory, path string, during func()) (ended bool) {
	ctx := tenantstest.Context(t, directory, projectA, alice)
	isWatch := func(_ *http.Request, info *apirequest.RequestInfo) bool { return info.Verb == "watch" }
	streams.Track(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		during()
		ended = req.Context().Err() != nil
	}), isWatch).ServeHTTP(httptest.NewRecorder(), tenantstest.Request(t, ctx, "GET "+path+"?watch=true"))
	return ended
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
			before := newDirectory(t)
			streams := NewStreams(before, nil, nil)
			assert.Equal(t, test.ended, whileWatching(t, streams, before, "/api/v1/secrets", func() {
				streams.directory = test.now
				streams.TenantChanged(projectA)
			}), "a change during the watch")
			assert.Equal(t, test.ended, whileWatching(t, streams, before, "/api/v1/secrets", func() {}), "a change just before it")
		})
	}
}

func TestAWatchEndsWhenEnforcedPolicyHidesItsResource(t *testing.T) {
	for name, test := range map[string]struct {
		path  string
		now   ViewOf
		ended bool
	}{
		"it is still shown":         {path: "/api/v1/secrets", now: showing},
		"it is hidden":              {path: "/api/v1/secrets", now: hiding, ended: true},
		"policy has no say over it": {path: rbacPath + "/roles", now: hiding},
	} {
		t.Run(name, func(t *testing.T) {
			directory, view := newDirectory(t), ViewOf(showing)
			streams := NewStreams(directory, func(s scope.Scope) discovery.View { return view(s) }, grantingOnly("operator"))
			assert.Equal(t, test.ended, whileWatching(t, streams, directory, test.path, func() {
				view = test.now
				streams.PolicyChanged()
			}))
		})
	}
}

func TestWatchesAreCountedByTenantAndResource(t *testing.T) {
	directory := newDirectory(t)
	streams := NewStreams(directory, nil, nil)
	var counts []int
	whileWatching(t, streams, directory, "/api/v1/secrets", func() {
		counts = []int{streams.Count(projectA, kinds.Secrets), streams.Count(projectA, kinds.Leases), streams.Count(projectB, kinds.Secrets)}
	})
	assert.Equal(t, []int{1, 0, 0}, counts)
	assert.Empty(t, streams.open, "nothing is kept for a tenant with no watch")
}
