package integration_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	events      = "/api/v1/namespaces/default/events"
	withoutAPF  = "--enable-priority-and-fairness=false"
	watchQuery  = "?watch=true"
	liveHeap    = "go_gc_heap_live_bytes"
	budgetInUse = "tenantplane_budget_in_use"
)

func holding(name string, bytes int) string {
	return fmt.Sprintf(`{"metadata":{"name":%q},"data":{"k":%q}}`, name, strings.Repeat("x", bytes))
}

func storeLarge(c *harness.Client, collection string, count, bytes int) {
	for i := range count {
		c.Create(collection, holding(fmt.Sprint("o", i), bytes))
	}
}

func budgetNamed(name string) string { return fmt.Sprintf("budget=%q", name) }

func awaitMetric(t *testing.T, s *harness.Server, passes func(float64) bool, name string, labels ...string) {
	t.Helper()
	read := s.Admin.LateMetric(name, labels...)
	harness.Until(t, fmt.Sprint(name, labels), func() bool { return passes(read()) })
}

func isPositive(value float64) bool { return value > 0 }

func isZero(value float64) bool { return value == 0 }

func heapOf(s *harness.Server) float64 {
	// The second collection empties the pools that the first has only aged.
	s.Admin.Get("/debug/pprof/heap?gc=1")
	s.Admin.Get("/debug/pprof/heap?gc=1")
	return s.Admin.Metric(liveHeap)
}

// inBackground sends requests whose answers are never read, and which may wait.
func inBackground(ctx context.Context, c *harness.Client, count int, path string) {
	for range count {
		go c.Open(ctx, http.MethodGet, path, "") //nolint:errcheck // The end of the context closes it.
	}
}

func TestClientsThatDoNotReadHoldNoSeatAndBoundedMemory(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--enable-priority-and-fairness=true", withoutAPF} {
		t.Run(flag, func(t *testing.T) {
			// With so few seats, upstream lends them all to the server's own start for up to 20 s. A request waits a quarter of its timeout.
			s := harness.Start(t, flag, "--max-requests-inflight=4", "--max-mutating-requests-inflight=4", "--client-stall-timeout=10m", "--request-timeout=10m")
			a, b := twoStrangers(s)
			storeLarge(a, configMaps, 80, 100_000)
			for i := range 80 {
				a.Create(events, fmt.Sprintf(`{"metadata":{"name":"e%d"},"involvedObject":{"namespace":"default"},"message":%q}`, i, strings.Repeat("x", 100_000)))
			}
			before := heapOf(s)

			ctx, hangUp := context.WithCancel(t.Context())
			defer hangUp()
			inBackground(ctx, a.OverSlowLink(), 20, configMaps)
			inBackground(ctx, a.OverSlowLink(), 20, events)
			awaitMetric(t, s, isPositive, "tenantplane_budget_waits_total", budgetNamed("max-inflight-bytes"))
			b.Create(configMaps, named("x"))
			b.Get(configMaps)
			a.Get(configMaps + "/o1")
			assert.Less(t, heapOf(s)-before, 100e6, "the answers add up to 320 MB")
			if flag != withoutAPF {
				awaitMetric(t, s, isZero, "apiserver_flowcontrol_current_executing_seats", `priority_level="global-default"`)
			}

			hangUp()
			assert.Len(t, a.Get(configMaps).Names(), 80)
			awaitMetric(t, s, isZero, budgetInUse)
		})
	}
}

func TestStalledUploadsGiveUpTheirSeatsToOthers(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--enable-priority-and-fairness=true", withoutAPF} {
		t.Run(flag, func(t *testing.T) {
			s := harness.Start(t, flag, "--max-requests-inflight=1", "--max-mutating-requests-inflight=2", "--request-timeout=10m")
			a, b := twoStrangers(s)
			for range 8 {
				stall(t.Context(), t, a, configMaps)
			}
			awaitMetric(t, s, func(requests float64) bool { return requests >= 2 }, budgetInUse, budgetNamed("max-requests-inflight"))
			b.Create(configMaps, named("x"))
		})
	}
}

func TestAClientThatStopsReadingIsCutOff(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--client-stall-timeout=1s", "--request-timeout=10m")
	a, _ := twoStrangers(s)
	storeLarge(a, configMaps, 16, 1_000_000)
	var unread []*http.Response
	// HTTP/1.1 blocks in the kernel, and HTTP/2 in its own flow control.
	for _, c := range []*harness.Client{a.OverSlowLink(), a.OnOwnConnection()} {
		for _, query := range []string{"", watchQuery} {
			response, err := c.Open(t.Context(), http.MethodGet, configMaps+query, "")
			require.NoError(t, err)
			defer response.Body.Close()
			unread = append(unread, response) //nolint:bodyclose // It is deferred above.
		}
	}
	awaitMetric(t, s, func(stalled float64) bool { return stalled == 4 }, "tenantplane_stalled_clients_total")
	awaitMetric(t, s, isZero, budgetInUse)
	for _, response := range unread {
		_, err := io.Copy(io.Discard, response.Body)
		assert.Error(t, err, "%s %s looked whole", response.Proto, response.Request.URL)
	}
}

func TestNoClientCanHoldUpAShutdown(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--client-stall-timeout=10m", "--request-timeout=10m")
	a, _ := twoStrangers(s)
	storeLarge(a, configMaps, 16, 1_000_000)
	require.Equal(t, http.StatusOK, a.OverSlowLink().LeaveUnread(configMaps))
	require.Equal(t, http.StatusOK, a.OverSlowLink().LeaveUnread(configMaps+watchQuery))
	stall(t.Context(), t, a.OverSlowLink(), configMaps)
	awaitMetric(t, s, func(requests float64) bool { return requests == 2 }, budgetInUse, budgetNamed("max-requests-inflight"))
	assert.Zero(t, s.Stop())
}

func TestOpenWatchesAreCapped(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, withoutAPF, "--max-watches-per-project=12", "--organization-budget-factor=2")
	a, b := twoStrangers(s)
	acme := a.In(scope.ForOrganization("acme"))
	open := func(c *harness.Client, count int) (last *harness.Watch) {
		for range count {
			last = c.Watch(configMaps)
		}
		return last
	}
	refusal := func(c *harness.Client) string {
		response := c.Want(http.StatusTooManyRequests, http.MethodGet, configMaps+watchQuery, "")
		assert.NotEmpty(t, response.Header.Get("Retry-After"))
		return response.Field("message")
	}

	last := open(a, 12)
	assert.Contains(t, refusal(a), "Project a has reached its limit of 12 open watches (tenantplane.io/max-watches)")
	open(b, 1)
	open(acme.Project("second"), 12)
	third := acme.Project("third")
	open(third, 10)
	assert.Contains(t, refusal(third), "Organization acme has reached its limit of 24")

	s.Admin.Create(clusterRoleBindings, binding("cluster-admin", "User", "carol"))
	s.As("carol").InProject("third").AwaitCode(http.StatusOK, configMaps)
	open(s.As("carol").InProject("third"), 1)

	last.Stop()
	s.Admin.Patch(harness.Projects+"/a", "metadata: {annotations: {tenantplane.io/max-watches: '100'}}")
	harness.Until(t, "the override", func() bool { return a.LeaveUnread(configMaps+watchQuery) == http.StatusOK })
	open(a, 20)
	s.Admin.Want(http.StatusUnprocessableEntity, http.MethodPatch, harness.Projects+"/a", "metadata: {annotations: {tenantplane.io/max-watches: '0'}}")
	assert.GreaterOrEqual(t, s.Admin.Metric("tenantplane_budget_refusals_total", budgetNamed("max-watches")), 2.0)
}

func TestWatchesOfLargeObjectsHoldBoundedMemory(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--client-stall-timeout=10m")
	a, b := twoStrangers(s)
	storeLarge(a, secrets, 20, 933_332) // 700 KB, in base64.
	before := heapOf(s)
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	inBackground(ctx, a.OverSlowLink(), 120, secrets+watchQuery)
	awaitMetric(t, s, func(open float64) bool { return open == 120 }, budgetInUse, budgetNamed("max-watches"))
	assert.Less(t, heapOf(s)-before, 128e6)

	for _, c := range []*harness.Client{a, b} {
		watch := c.Watch(configMaps)
		c.Create(configMaps, named("small"))
		assert.Equal(t, "ADDED small", watch.Next().String())
	}
	hangUp()
	awaitMetric(t, s, isZero, budgetInUse, budgetNamed("max-watch-bytes"))
}

func TestAWatchThatKeepsLargeBuffersMakesWayAndCanResume(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-watch-bytes-per-project=3Mi")
	a, _ := twoStrangers(s)
	a.Create(configMaps, holding("large", 500_000))
	first := a.Watch(configMaps)
	seen := first.Next()

	assert.Equal(t, "ADDED large", a.Watch(configMaps).Next().String())
	assert.Empty(t, first.Rest())
	a.Create(configMaps, named("later"))
	assert.Equal(t, "ADDED later", a.Watch(resumeFrom(configMaps, seen.Object.ResourceVersion)).Next().String())
}

func TestWritesAreCappedAndDeletesAreNot(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-write-bytes-per-second=1Ki")
	a, b := twoStrangers(s)
	a.Create(configMaps, held("held"))
	a.Create(configMaps, holding("large", 500_000))

	refused := a.Want(http.StatusTooManyRequests, http.MethodPost, configMaps, holding("more", 5000))
	assert.Contains(t, refused.Field("message"), "Project a has reached its limit of 1024 bytes written each second (tenantplane.io/max-write-bytes-per-second)")
	assert.NotEmpty(t, refused.Header.Get("Retry-After"))
	a.Get(configMaps + "/large")
	a.Delete(configMaps + "/large")
	a.Delete(configMaps + "/held")
	a.Patch(configMaps+"/held", release)
	b.Create(configMaps, holding("more", 5000))
}

func TestAServerShortOfMemoryServesALargeListInPages(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Env = append(s.Env, "GOMEMLIMIT=300MiB")
	s.Start()
	a, b := twoStrangers(s)
	defineThings(t, s, refuseBadThings)
	rows := "[" + strings.Repeat(`{"a":{"b":1}},`, 5000) + "1]"
	for i := range 100 {
		a.Create(thingsV1, fmt.Sprintf(`{"apiVersion":"example.com/v1","kind":"Thing","metadata":{"name":"o%d"},"rows":%s}`, i, rows))
	}
	storeLarge(b, configMaps, 2, 500_000)

	assert.Len(t, a.Get(thingsV1).Names(), 100, "decoded all at once, these would not fit")
	b.AwaitCode(http.StatusOK, configMaps) // Until the next collection, the server may be past the point at which it refuses all.
	page := a.AwaitCode(http.StatusOK, thingsV1+"?limit=100").List()
	assert.NotEmpty(t, page.Continue, "a page that would be huge ends early")
}

func TestParallelWritesStopExactlyAtALimit(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-objects-per-kind=5", "--max-projects-per-organization=3", "--max-project-bytes=1Mi")
	a, b := twoStrangers(s)
	accepted := func(c *harness.Client, method string, request func(name string) (path, body string)) int {
		var count atomic.Int32
		var requests sync.WaitGroup
		for i := range 60 {
			requests.Go(func() {
				path, body := request(fmt.Sprint("o", i))
				if response := c.Do(method, path, body); response.Code < http.StatusMultipleChoices && response.Code > 0 {
					count.Add(1)
				} else {
					assert.Equal(t, http.StatusForbidden, response.Code, response.Body)
				}
			})
		}
		requests.Wait()
		return int(count.Load())
	}
	assert.Equal(t, 5, accepted(a, http.MethodPost, func(name string) (string, string) { return configMaps, named(name) }))
	assert.Equal(t, 5, accepted(a.With("Content-Type", "application/apply-patch+yaml"), http.MethodPatch, func(name string) (string, string) {
		return secrets + "/" + name + "?fieldManager=m", "{apiVersion: v1, kind: Secret, metadata: {name: " + name + "}}"
	}))
	assert.Equal(t, 3, accepted(b, http.MethodPost, func(name string) (string, string) { return configMaps, holding(name, 300_000) }))
	assert.Equal(t, 3, accepted(s.Organization("third", "carol"), http.MethodPost, func(name string) (string, string) {
		return harness.Projects, harness.Manifest("Project", name)
	}))
}

func TestSizeAndDepthAreCheckedBeforeAnythingElse(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, _ := twoStrangers(s)
	defineThings(t, s, refuseBadThings)
	withSpec := func(spec string) string {
		return `{"apiVersion":"example.com/v1","kind":"Thing","metadata":{"name":"x"},"spec":` + spec + "}"
	}
	nested := func(depth int) string {
		return withSpec(strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth))
	}
	for _, query := range []string{"", "?dryRun=All"} {
		assert.Contains(t, a.Want(http.StatusBadRequest, http.MethodPost, thingsV1+query, nested(4000)).Body, "the object is nested 4001 deep")
		assert.Contains(t, a.Want(http.StatusBadRequest, http.MethodPost, thingsV1+query, nested(254)).Body, "with its managedFields")
		a.Want(http.StatusRequestEntityTooLarge, http.MethodPost, thingsV1+query, withSpec(`"`+strings.Repeat("x", 1_700_000)+`"`))
	}
	a.Create(thingsV1, nested(200))
	a.Create(secrets, holding("largest", 1<<20/3*4))
}

func TestTheRulesOfOneUserAreBounded(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, _ := twoStrangers(s)
	bind := func(binding, role string) {
		a.Create(roleBindings, fmt.Sprintf("{metadata: {name: %s}, roleRef: {kind: Role, name: %s}, subjects: [{kind: User, name: carol}]}", binding, role))
	}
	filler := strings.Repeat(`{"apiGroups":[""],"resources":["filler"],"verbs":["get"]},`, 19_999)
	for _, resource := range []string{"configmaps", "secrets"} {
		a.Create(rbac+"/namespaces/default/roles",
			fmt.Sprintf(`{"metadata":{"name":%[1]q},"rules":[%[2]s{"apiGroups":[""],"resources":[%[1]q],"verbs":["list"]}]}`, resource, filler))
	}
	for i := range 100 {
		bind(fmt.Sprint("b", i), "configmaps")
	}
	carol := s.As("carol").InProject("a")
	canI := func() harness.Response {
		return carol.Create("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", "spec: {namespace: default}")
	}
	assert.Less(t, len(canI().Body), 2<<20)
	assert.Equal(t, "false", canI().Field("status", "incomplete"))

	bind("last", "secrets")
	carol.Get(configMaps)
	assert.Contains(t, carol.Want(http.StatusForbidden, http.MethodGet, secrets, "").Body, "limit of 30000 rules (tenantplane.io/max-rules-per-subject)")
	assert.Equal(t, "true", canI().Field("status", "incomplete"))
	s.Admin.Patch(harness.Projects+"/a", "metadata: {annotations: {tenantplane.io/max-rules-per-subject: 50k}}")
	carol.AwaitCode(http.StatusOK, secrets)
}

func TestTopShowsWhoIsHeavy(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-watches-per-project=1")
	a, b := twoStrangers(s)
	storeLarge(a, configMaps, 3, 500_000)
	b.Watch(configMaps)
	b.Want(http.StatusTooManyRequests, http.MethodGet, configMaps+watchQuery, "")
	heaviest := func(measure string) (names []string) {
		result := apiserver(t, "top", "--kubeconfig", s.Kubeconfig(), "--sort-by", measure, "--rows=2", "-o=json")
		require.Zero(t, result.Code, result.Stderr)
		var top budget.Top
		require.NoError(t, json.Unmarshal([]byte(result.Stdout), &top))
		for _, row := range top.Tenants {
			names = append(names, row.Name)
		}
		return names
	}
	assert.Equal(t, []string{"acme", "a"}, heaviest("written"))
	assert.Equal(t, []string{"acme", "a"}, heaviest("sent"))
	assert.Equal(t, []string{"other", "b"}, heaviest("watches"))
	assert.Equal(t, []string{"other", "b"}, heaviest("refusals"))
	assert.Regexp(t, `Project +a +acme +\d+\.\d\ds +\d+ +1.4 MiB +1.4 MiB +0/0 +0`, apiserver(t, "top", "--kubeconfig", s.Kubeconfig()).Stdout)

	assert.Contains(t, apiserver(t, "top", "--kubeconfig", a.Kubeconfig()).Stderr, "takes a platform grant")
	s.Admin.InProject("a").Want(http.StatusNotFound, http.MethodGet, budget.TopPath, "")
}
