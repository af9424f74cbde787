package integration_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func resumeFrom(collection, resourceVersion string) string {
	return collection + "?resourceVersion=" + resourceVersion
}

func TestAHeavyWriterLosesOnlyItsOwnHistory(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--watch-history-bytes=1Mi")
	a, b := twoStrangers(s)
	start := b.Get(configMaps).List().ResourceVersion
	b.Create(configMaps, named("quiet"))
	a.Create(configMaps, named("loud"))
	live := a.Watch(resumeFrom(configMaps, start))
	for i := range 30 {
		a.Patch(configMaps+"/loud", fmt.Sprintf(`{"data":{"k":"%d%s"}}`, i, strings.Repeat("x", 100_000)))
	}

	assert.Equal(t, "ADDED quiet", b.Watch(resumeFrom(configMaps, start)).Next().String())
	assert.Equal(t, http.StatusGone, a.Watch(resumeFrom(configMaps, start)).Next().Code)
	assert.Equal(t, "ADDED loud", live.Next().String())
	for range 30 {
		assert.Equal(t, "MODIFIED loud", live.Next().String(), "an open watch needs no history")
	}
}

func TestAnOrganizationsRewritesCostNoOtherItsHistory(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--watch-history-bytes=1Mi")
	a, b := twoStrangers(s)
	loud, quiet := a.In(scope.ForOrganization("acme")), b.In(scope.ForOrganization("other"))
	grantsOf := func(organization string) string {
		return rbac + "/namespaces/organization-" + organization + "/rolebindings"
	}
	start := quiet.Get(harness.Projects).List().ResourceVersion
	quiet.Create(grantsOf("other"), binding("view", "User", "carol"))
	quiet.Patch(harness.Projects+"/b", "metadata: {labels: {quiet: 'yes'}}")
	for i := range 50 {
		padding := fmt.Sprintf("metadata: {annotations: {padding: x%d%s}}", i, strings.Repeat("x", 28_000))
		loud.Patch(grantsOf("acme")+"/tenantplane:owner", padding)
		loud.Patch(harness.Projects+"/a", padding)
	}
	assert.Equal(t, "ADDED view-carol", quiet.Watch(resumeFrom(grantsOf("other"), start)).Next().String())
	assert.Equal(t, "MODIFIED b", quiet.Watch(resumeFrom(harness.Projects, start)).Next().String())
	assert.Equal(t, http.StatusGone, loud.Watch(resumeFrom(harness.Projects, start)).Next().Code)
}

func TestAWatchFromAVersionThatTheStoreNeverHadMustListAgain(t *testing.T) {
	t.Parallel()
	a := harness.Start(t).Organization("acme", "alice").Project("a")
	assert.Equal(t, http.StatusGone, a.Watch(resumeFrom(configMaps, "999999")+"&allowWatchBookmarks=true&timeoutSeconds=10").Next().Code)
}

func TestANewProjectCannotReplayTheOldOneOfItsName(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, b := twoStrangers(s)
	start := a.Get(secrets).List().ResourceVersion
	stored := a.Create(secrets, named("private")).Object().ResourceVersion
	a.Create(secrets, named("second"))
	nextPage := a.Get(secrets + "?limit=1").List().Continue
	s.Admin.Delete(harness.Projects + "/a")
	s.Admin.AwaitCode(http.StatusNotFound, harness.Projects+"/a")

	s.FreeName("a")
	reborn := b.In(scope.ForOrganization("other")).Project("a")
	assert.Equal(t, http.StatusGone, reborn.Watch(resumeFrom(secrets, start)).Next().Code)
	for _, query := range []string{"resourceVersionMatch=Exact&resourceVersion=" + stored, "limit=9&resourceVersion=" + stored, "continue=" + nextPage} {
		reborn.Want(http.StatusGone, http.MethodGet, secrets+"?"+query, "")
	}
}

func TestAServedCRDCostsFewGoroutines(t *testing.T) {
	t.Parallel()
	const crds, allowed = 20, 10
	s := harness.Start(t)
	a := s.Organization("acme", "alice").Project("a")
	before := s.Admin.Metric("go_goroutines")
	for i := range crds {
		a.Get(s.CRD(fmt.Sprintf("g%d.example.com", i), "Widget", "Cluster", ""))
	}
	assert.LessOrEqual(t, s.Admin.Metric("go_goroutines")-before, float64(crds*allowed))
}

func TestAnOrganizationsProjectsAreCountedWithoutAList(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-projects-per-organization=5")
	acme := s.Organization("acme", "alice")
	lists := s.Admin.LateMetric("apiserver_request_total", `resource="projects"`, `verb="LIST"`)
	before := lists()
	for i := range 5 {
		acme.Create(harness.Projects, harness.Manifest("Project", fmt.Sprint("p", i)))
	}
	acme.Want(http.StatusForbidden, http.MethodPost, harness.Projects, harness.Manifest("Project", "one-more"))
	acme.Get(harness.Projects)
	harness.Eventually(t, func(t *assert.CollectT) { assert.InDelta(t, before+1, lists(), 0, "only the test has listed") })

	acme.Delete(harness.Projects + "/p0")
	acme.AwaitCode(http.StatusNotFound, harness.Projects+"/p0")
	acme.Create(harness.Projects, harness.Manifest("Project", "one-more"))
}

func TestAWritersNextRequestSeesTheWrite(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, bob := s.Organization("acme", "alice").Project("a"), s.As("bob").InProject("a")
	for i := range 20 {
		a.Create(clusterRoleBindings, binding("cluster-admin", "User", "bob"))
		team := fmt.Sprint("team", i)
		bob.Create(namespaces, held(team))
		bob.Delete(namespaces + "/" + team)
		assert.Contains(t, bob.Want(http.StatusForbidden, http.MethodPost, namespaces+"/"+team+"/secrets", named("late")).Body, "being terminated")
		a.Delete(clusterRoleBindings + "/cluster-admin-bob")
		bob.Want(http.StatusForbidden, http.MethodGet, secrets, "")
	}
}
