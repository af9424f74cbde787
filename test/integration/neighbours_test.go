package integration_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	cachermetrics "k8s.io/apiserver/pkg/storage/cacher/metrics"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestLimits(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-objects-per-kind=3", "--max-project-bytes=20Ki", "--max-projects-per-organization=2", "--max-bindings-per-organization=2")
	acme := s.Organization("acme", "alice")
	a, b := acme.Project("a"), acme.Project("b")
	refused := func(c *harness.Client, method, path, body, limit string) {
		t.Helper()
		assert.Contains(t, c.Want(http.StatusForbidden, method, path, body).Body, limit)
	}
	ofSize := func(bytes int) string { return "data: {k: " + strings.Repeat("x", bytes) + "}" }

	for _, name := range []string{"x", "y", "z"} {
		a.Create(configMaps, held(name))
	}
	refused(a, http.MethodPost, configMaps, named("more"), "limit of 3 configmaps")
	refused(a.With("Content-Type", "application/apply-patch+yaml"), http.MethodPatch, configMaps+"/more?fieldManager=m", "{apiVersion: v1, kind: ConfigMap, metadata: {name: more}}", "limit of 3")
	a.Create(secrets, named("another-kind"))
	b.Create(configMaps, named("another-project"))

	a.Patch(configMaps+"/x", ofSize(15_000))
	refused(a, http.MethodPatch, configMaps+"/y", ofSize(15_000), "limit of 20480")
	s.Admin.Patch(harness.Projects+"/a", "metadata: {annotations: {tenantplane.io/max-bytes: '1'}}")
	growth := 0
	harness.Until(t, "the override", func() bool {
		growth++
		return a.Do(http.MethodPatch, configMaps+"/z", ofSize(growth)).Code == http.StatusForbidden
	})
	a.Patch(configMaps+"/x", ofSize(10))
	a.Delete(configMaps + "/y")
	a.Patch(configMaps+"/y", release)
	assert.Equal(t, []string{"x", "z"}, a.Get(configMaps).Names())

	s.Admin.Want(http.StatusUnprocessableEntity, http.MethodPatch, harness.Projects+"/a", "metadata: {annotations: {tenantplane.io/max-bytes: lots}}")
	s.Admin.Patch(harness.Projects+"/a", "metadata: {annotations: {tenantplane.io/max-bytes: 1Mi, tenantplane.io/max-objects-per-kind: '4'}}")
	harness.Until(t, "the override", func() bool { return a.Do(http.MethodPost, configMaps, named("third")).Code == http.StatusCreated })
	s.Kill()
	s.Start()
	a.Create(configMaps, named("fourth"))
	refused(a, http.MethodPost, configMaps, named("fifth"), "limit of 4 configmaps")

	refused(acme, http.MethodPost, harness.Projects, harness.Manifest("Project", "c"), "limit of 2 projects")
	acme.Create(acmeBindings, binding("view", "User", "bob"))
	refused(acme, http.MethodPost, acmeBindings, binding("view", "User", "carol"), "limit of 2 rolebindings")
}

// stall sends a request whose body never comes, so that it stays in flight until ctx ends.
func stall(ctx context.Context, t *testing.T, c *harness.Client, path string) {
	transport, err := rest.TransportFor(c.Config)
	require.NoError(t, err)
	body, _ := io.Pipe()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.Config.Host+path, body)
	require.NoError(t, err)
	context.AfterFunc(ctx, func() { _ = body.Close() })
	go func() {
		if response, err := transport.RoundTrip(req); err == nil {
			_ = response.Body.Close()
		}
	}()
}

func TestAProjectIsOneFlowThatStrangersCannotFill(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-requests-inflight-per-flow=4")
	acme := s.Organization("acme", "alice")
	loud, quiet := acme.Project("loud"), acme.Project("quiet")
	loud.Create(clusterRoleBindings, binding("cluster-admin", "Group", "crowd"))
	inFlight := s.Admin.LateMetric("apiserver_flowcontrol_current_executing_requests", `priority_level="global-default"`)
	executing := func(want float64) {
		harness.Until(t, fmt.Sprint(want, " requests in flight"), func() bool { return inFlight() == want })
	}

	for range 20 {
		stall(t.Context(), t, s.As("bob").InProject("loud"), whoAmI)
	}
	executing(4)
	loud.Get(configMaps)

	var crowd []*harness.Client
	for i := range 20 {
		crowd = append(crowd, s.As(fmt.Sprint("user-", i)).InProject("loud"))
		crowd[i].AwaitCode(http.StatusOK, configMaps)
	}
	ctx, stop := context.WithCancel(t.Context())
	for _, member := range crowd {
		stall(ctx, t, member, configMaps)
	}
	executing(8)
	quiet.Create(configMaps, named("x"))
	executing(8)
	stop()
	loud.Get(configMaps)
}

func TestAWriteIsChargedForItsOwnProjectsWatchers(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	watched, other := acme.Project("watched"), acme.Project("other")
	for range 50 {
		watched.Watch(configMaps)
	}
	seatsFor := func(c *harness.Client) float64 {
		seats := func() float64 {
			return s.Admin.Metric("apiserver_flowcontrol_work_estimated_seats_sum", `flow_schema="global-default"`)
		}
		before := seats()
		c.Create(configMaps, named("x"))
		return seats() - before
	}
	assert.InDelta(t, 1, seatsFor(other), 0)
	assert.InDelta(t, 5, seatsFor(watched), 0)
}

func TestAWatcherThatStopsReadingHurtsNobody(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	stuck, busy := acme.Project("stuck"), s.Organization("other", "bob").Project("busy")
	require.Equal(t, http.StatusOK, stuck.OverSlowLink().LeaveUnread(configMaps+watchQuery))

	watch := busy.Watch(configMaps)
	stuck.Create(configMaps, named("big"))
	for i := range 100 {
		stuck.Patch(configMaps+"/big", fmt.Sprintf(`{"data":{"k":"%d%s"}}`, i, strings.Repeat("x", 200_000)))
		name := fmt.Sprint("n", i)
		busy.Create(configMaps, named(name))
		require.Equal(t, "ADDED "+name, watch.Next().String())
	}
	// The counter has no series until a watcher is cut off, so only its declaration can vouch for its name.
	assert.Zero(t, strings.Count(s.Admin.Get("/metrics").Body, cachermetrics.TerminatedWatchersCounter.FQName()), "a watcher was cut off")
}

func TestNothingIsKeptPerProject(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn, harness.StartEtcd(t, 1).Flag())
	acme := s.Organization("acme", "alice")
	use := func(from, to int) {
		for i := from; i < to; i++ {
			project := acme.Project(fmt.Sprint("tenant-", i))
			project.Create(leases, named("x"))
			watch := project.Watch(leases)
			watch.Next()
			watch.Stop()
			aggregated(project).Get("/apis")
		}
	}
	use(0, 5)
	goroutines := s.Admin.Metric("go_goroutines")
	use(5, 105)
	harness.Until(t, "the goroutines to end", func() bool { return s.Admin.Metric("go_goroutines") < goroutines+50 })
	assert.InDelta(t, 1, s.Admin.Metric("grpc_client_started_total", `grpc_method="Watch"`), 0, "one watch of etcd feeds everything")
	assert.NotContains(t, s.Admin.Get("/metrics").Body, "tenant-")
	assert.NotContains(t, s.Logs(), "tenant-", "nothing is logged per request")
}
