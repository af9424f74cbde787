package filters_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/discovery"
	componentmetrics "k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/testutil"

	"github.com/tenantplane/tenantplane/internal/metrics"
	policy "github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/pkg/server/filters"
)

// The real server always answers in the format that was asked for, so these tests use a handler that does not.

const (
	aggregatedItems = `"items":[
		{"metadata":{"name":"rbac.authorization.k8s.io"},"versions":[{"version":"v1","resources":[{"resource":"roles"}]}]},
		{"metadata":{"name":"coordination.k8s.io"},"versions":[{"version":"v1","resources":[{"resource":"leases"}]}]}]`
	legacyGroups = `"groups":[
		{"name":"rbac.authorization.k8s.io","versions":[{"version":"v1"}]},
		{"name":"coordination.k8s.io","versions":[{"version":"v1"}]},{"name":"never.heard.of","versions":[{"version":"v1"}]}]`
	aggregated = `{"kind":"APIGroupDiscoveryList","apiVersion":"apidiscovery.k8s.io/v2",` + aggregatedItems + `}`
	legacy     = `{"kind":"APIGroupList","apiVersion":"v1",` + legacyGroups + `}`
)

type shipped struct{ *policy.Resolver }

func (s shipped) View(ctx context.Context) policy.View {
	tenant, _ := scope.From(ctx)
	return s.Resolver.View(tenant, nil)
}

func (shipped) Served() policy.Served { return policy.Served{} }

func filtering(code int, body string) http.Handler {
	return filters.WithScope(filters.DiscoveryContextFilter(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		_, _ = w.Write([]byte(body))
	}), shipped{Resolver: policy.NewResolver(nil, nil)}))
}

func get(handler http.Handler, path, accept string) *httptest.ResponseRecorder {
	req, recorder := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	req.Header.Set("Accept", accept)
	handler.ServeHTTP(recorder, req)
	return recorder
}

func counted(t *testing.T, counter *componentmetrics.Counter) float64 {
	value, err := testutil.GetCounterMetricValue(counter.CounterMetric)
	require.NoError(t, err)
	return value
}

func TestTheBodyDecidesTheFormat(t *testing.T) {
	for _, accept := range []string{discovery.AcceptV2, discovery.AcceptV1} {
		for body, kept := range map[string][]string{
			aggregated: {`"APIGroupDiscoveryList"`, "leases"},
			legacy:     {`"APIGroupList"`, "coordination.k8s.io", "never.heard.of"},
		} {
			got := get(filtering(http.StatusOK, body), "/projects/a/control-plane/apis", accept).Body.String()
			assert.NotContains(t, got, "rbac", accept)
			for _, text := range kept {
				assert.Contains(t, got, text, accept)
			}
			assert.Equal(t, body, get(filtering(http.StatusOK, body), "/apis", accept).Body.String(), "the platform is never filtered")
		}
	}
}

func TestAcceptDecidesForABodyWithNoKind(t *testing.T) {
	both := filtering(http.StatusOK, "{"+aggregatedItems+","+legacyGroups+"}")
	for accept, kept := range map[string]string{discovery.AcceptV2: "leases", discovery.AcceptV1: "never.heard.of"} {
		got := get(both, "/projects/a/control-plane/apis", accept).Body.String()
		assert.Contains(t, got, kept)
		assert.NotContains(t, got, "rbac")
	}
}

func TestOtherAnswersPassVerbatim(t *testing.T) {
	before := counted(t, metrics.UnknownDocuments)
	for body, code := range map[string]int{`{"kind":"Surprise","rbac":1}`: 200, `{"kind":"APIGroupList","groups":`: 200, aggregated: 500} {
		got := get(filtering(code, body), "/projects/a/control-plane/apis", discovery.AcceptV2)
		assert.Equal(t, code, got.Code)
		assert.Equal(t, body, got.Body.String())
	}
	assert.InDelta(t, 2, counted(t, metrics.UnknownDocuments)-before, 0)
}

func TestConcurrentMissesRenderOnce(t *testing.T) {
	handler, before := filtering(http.StatusOK, aggregated), counted(t, metrics.Renders)
	var requests sync.WaitGroup
	for i := range 50 {
		requests.Go(func() {
			assert.Contains(t, get(handler, fmt.Sprintf("/projects/p%d/control-plane/apis", i), discovery.AcceptV2).Body.String(), "leases")
		})
	}
	requests.Wait()
	assert.InDelta(t, 1, counted(t, metrics.Renders)-before, 0)
}
