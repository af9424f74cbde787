package integration_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// A deletion that hangs stands for one that is very large, and needs no stopwatch.
func TestOneOrganizationCannotTakeEveryControllersWorker(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, b := twoStrangers(s)
	acme, hook := a.In(scope.ForOrganization("acme")), newWebhook(t)
	const crowd = 36
	var doomed []func()
	for i := range crowd {
		project := acme.Project(fmt.Sprint("p", i))
		owner := project.Create(secrets, named("owner")).Object()
		project.Create(configMaps, dependentOf("hang-owned", owner))
		// The namespaces of a project that is being deleted wait for its content, and take no worker.
		staying := acme.Project(fmt.Sprint("staying", i))
		staying.Create(namespaces, named("brief"))
		staying.Create(namespaces+"/brief/configmaps", named("hang"))
		doomed = append(doomed, func() {
			project.Delete(secrets + "/owner")
			staying.Delete(namespaces + "/brief")
			acme.Delete(fmt.Sprint(harness.Projects, "/p", i))
		})
	}
	s.Admin.With("Content-Type", "application/json-patch+json").Patch(hook.register(s, "validating", "", a),
		`[{"op":"add","path":"/webhooks/0/rules/0/operations/-","value":"DELETE"}]`)
	a.Create(configMaps, named("probe"))
	harness.Until(t, "the webhook", func() bool { return warnings(a.Do(http.MethodDelete, configMaps+"/probe?dryRun=All", "")) != "" })
	for _, deleteAll := range doomed {
		deleteAll()
	}
	for _, queue := range []string{"garbage-collector", "project-namespace", "project-deletion"} {
		awaitMetric(t, s, func(waiting float64) bool { return waiting >= crowd-8 }, "workqueue_depth", fmt.Sprintf("name=%q", queue))
	}

	b.Create(configMaps, dependentOf("owned", b.Create(secrets, named("owner")).Object()))
	b.Delete(secrets + "/owner")
	b.AwaitCode(http.StatusNotFound, configMaps+"/owned")
	b.Create(namespaces, named("brief"))
	b.Create(namespaces+"/brief/configmaps", named("x"))
	b.Delete(namespaces + "/brief")
	b.AwaitCode(http.StatusNotFound, namespaces+"/brief")
	s.Admin.Delete(harness.Projects + "/b")
	s.Admin.AwaitCode(http.StatusNotFound, harness.Projects+"/b")
	require.Len(t, acme.Get(harness.Projects).Names(), 1+2*crowd, "the crowd should still be waiting")

	hook.release()
	harness.Until(t, "the crowd to go", func() bool { return len(acme.Get(harness.Projects).Names()) == 1+crowd })
}

func TestADeletionThatWaitsOnAFinalizerIsNotPolled(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, b := twoStrangers(s)
	a.Create(namespaces, named("stuck"))
	a.Create(namespaces+"/stuck/configmaps", held("x"))
	a.Delete(namespaces + "/stuck")
	b.Create(configMaps, held("x"))
	s.Admin.Delete(harness.Organizations + "/other")
	a.AwaitBody(namespaces+"/stuck", hold)
	s.Admin.AwaitBody(harness.Projects+"/b", hold)

	passes := func() (total float64) {
		for _, queue := range []string{"project-namespace", "project-deletion", "organization"} {
			total += s.Admin.Metric("workqueue_adds_total", fmt.Sprintf("name=%q", queue))
		}
		return total
	}
	harness.Until(t, "the controllers to rest for several seconds", func() bool {
		before := passes()
		time.Sleep(4 * time.Second)
		return passes() == before
	})
	assert.Less(t, passes(), 40.0, "polling would slow down too, but only after many more passes")

	a.Patch(namespaces+"/stuck/configmaps/x", release)
	a.AwaitCode(http.StatusNotFound, namespaces+"/stuck")
	b.Patch(configMaps+"/x", release)
	s.Admin.AwaitCode(http.StatusNotFound, harness.Organizations+"/other")
}
