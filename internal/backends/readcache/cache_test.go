package readcache

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/backends"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestEachTenantIsAnsweredWithItsOwnObjects(t *testing.T) {
	f := newFixture(t, "Project")
	f.warm(projectA, projectB, platform)
	for _, in := range []scope.Scope{projectA, projectB, platform} {
		assert.JSONEq(t, typed(thing("default", "x", in.Name)), f.get(in), in)
	}
}

func TestWhatMakesACachedAnswerVoid(t *testing.T) {
	reborn := tenantstest.Project("a", "other", tenants.Active)
	reborn.UID = "another-uid"
	for name, change := range map[string]func(*fixture){
		"a new project has taken up the name": func(f *fixture) { f.directory = tenantstest.Directory(f.t, reborn) },
		"the APIService is a new one":         func(f *fixture) { f.register("2", map[string]string{enableAnnotation: "true"}) },
		"the backend has not asked for it":    func(f *fixture) { f.register("1", nil) },
		"the informer was idle":               func(f *fixture) { f.evict(0) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "Project")
			f.warm(projectA)
			change(f)
			assert.Empty(t, f.get(projectA))
		})
	}
}

func TestAWriteStopsTheAnswersThatItMayOutdate(t *testing.T) {
	all := []scope.Scope{projectA, projectB, platform}
	for name, test := range map[string]struct {
		parentContexts string
		in             scope.Scope
		request        string
		stillCached    []scope.Scope
	}{
		"a project's write spares other projects": {parentContexts: "Project", in: projectA, request: "POST " + things, stillCached: []scope.Scope{projectB}},
		"unless the backend may mix them":         {parentContexts: "*", in: projectA, request: "POST " + things},
		"it reaches the group's other resources":  {parentContexts: "Project", in: projectA, request: "DELETE " + root + "/gadgets/x", stillCached: []scope.Scope{projectB}},
		"the platform's write spares nobody":      {parentContexts: "Project", in: platform, request: "PATCH " + things + "/x"},
		"a write to another group spares all":     {parentContexts: "Project", in: platform, request: "POST /api/v1/namespaces", stillCached: all},
		"so does a read that is passed on":        {parentContexts: "Project", in: platform, request: "GET " + things + "?limit=1", stillCached: all},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, test.parentContexts)
			f.warm(all...)
			passed := false
			f.do(test.in, test.request, func() {
				passed = true
				assert.ElementsMatch(t, test.stillCached, slices.DeleteFunc(slices.Clone(all), func(in scope.Scope) bool { return f.get(in) == "" }))
			})
			assert.True(t, passed)
		})
	}
}

func TestNoInformerStartsDuringAWrite(t *testing.T) {
	f, during := newFixture(t, "Project"), -1
	f.do(projectA, "POST "+things, func() {
		f.get(projectA)
		during = f.running()
	})
	assert.Zero(t, during, "its list might lack the write")
	f.get(projectA)
	assert.Equal(t, 1, f.running())
}

func TestTheInformersAreCapped(t *testing.T) {
	f := newFixture(t, "Project")
	f.MaxInformers = 1
	f.warm(projectA)
	assert.Empty(t, f.get(projectB))
	assert.Equal(t, 1, f.running())
	assert.NotEmpty(t, f.get(projectA), "the first keeps its place")
}

func TestNothingIsAnsweredOnceTheWatchHasEnded(t *testing.T) {
	f := newFixture(t, "Project")
	f.warm(projectA)
	f.endWatches()
	require.Eventually(t, func() bool { return f.get(projectA) == "" }, patience, time.Millisecond, "waiting for reads to be passed on")
}

func TestOneOrganizationCannotTakeEveryInformer(t *testing.T) {
	c, acme := New(Options{MaxInformers: 256}, nil, backends.Caller{}), scope.ForOrganization("acme")
	for i := 0; c.hasRoomFor(acme); i++ {
		c.entries[key{tenant: scope.ForProject(fmt.Sprint(i)), payer: acme}] = &entry{}
	}
	assert.Len(t, c.entries, 32)
	assert.True(t, c.hasRoomFor(scope.ForOrganization("other")))
}
