package integration_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// These try the weakest of the structures that docs/architecture.md says tenants share.

func TestAnOrganizationCannotFillMemoryWithSmallWrites(t *testing.T) {
	t.Parallel()
	// With its default budget the mirror would drop the values, and memory would never fill.
	s := harness.New(t, "--mirror-bytes=1Gi")
	s.Env = append(s.Env, "GOMEMLIMIT=200MiB")
	s.Start()
	a, b := twoStrangers(s)
	storeLarge(b, configMaps, 2, 500_000)

	var last harness.Response
	for i := 0; i < 3000 && last.Code != http.StatusTooManyRequests; i++ {
		last = a.Do(http.MethodPost, configMaps, holding(fmt.Sprint("o", i), 60_000))
	}
	require.Contains(t, last.Field("message"), "near its memory limit")
	b.Get(configMaps)
	b.Create(configMaps, named("x"))
	a.Delete(configMaps + "/o1")
}

func TestAnOrganizationsBytesAreCappedOverAllItsProjects(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-project-bytes=1Mi", "--max-organization-bytes=1500Ki")
	a, b := twoStrangers(s)
	second := a.In(scope.ForOrganization("acme")).Project("second")
	large := holding("large", 900_000)
	a.Create(configMaps, large)
	b.Create(configMaps, large)
	s.Kill()
	s.Start()
	assert.Contains(t, second.Want(http.StatusForbidden, http.MethodPost, configMaps, large).Body, "its limit of 1536000 (tenantplane.io/max-total-bytes)")

	s.Admin.Delete(harness.Projects + "/a")
	s.Admin.AwaitCode(http.StatusNotFound, harness.Projects+"/a")
	second.Create(configMaps, large)
}

func TestWritesThatTimeOutStillCountWhileTheyCompute(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-requests-inflight-per-flow=1")
	a, _ := twoStrangers(s)
	a.Create(serviceAccounts, "{metadata: {name: x}, secrets: [{name: first}]}")
	// Upstream merges such a list in quadratic time, and does not stop when the request does.
	var entries []string
	for i := range 20_000 {
		entries = append(entries, fmt.Sprintf(`{"name":"s%d"}`, i))
	}
	strategic := a.With("Content-Type", "application/strategic-merge-patch+json")
	mostAtOnce := 0
	for range 10 {
		strategic.Do(http.MethodPatch, serviceAccounts+"/x?dryRun=All&timeout=500ms", `{"secrets":[`+strings.Join(entries, ",")+"]}")
		mostAtOnce = max(mostAtOnce, strings.Count(s.Admin.Get("/debug/pprof/goroutine?debug=2").Body, "handlers.strategicPatchObject("))
	}
	assert.Equal(t, 1, mostAtOnce)
}

func TestAURLCannotAddASeries(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-requests-inflight-per-flow=1")
	a, _ := twoStrangers(s)
	paths := []string{"/apis/invented/v1/x", "/api/v1/invented", "/api/invented/secrets", secrets + "/x/invented", "/invented"}
	for _, path := range paths {
		a.Do(http.MethodGet, path+"?timeout=1ns", "")
	}
	stall(t.Context(), t, a, configMaps)
	awaitMetric(t, s, isPositive, budgetInUse, budgetNamed("max-requests-inflight"))
	for _, path := range append(paths, secrets) {
		assert.Contains(t, a.Want(http.StatusTooManyRequests, http.MethodGet, path+"?timeout=4s", "").Body, "limit of 1 requests in progress")
	}
	assert.Zero(t, strings.Count(s.Admin.Get("/metrics").Body, "invented"))
	assert.Positive(t, s.Admin.Metric("apiserver_request_total", `code="429"`, `resource="secrets"`))
}
