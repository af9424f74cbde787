package router

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	k8smetrics "k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/component-base/metrics/testutil"

	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
)

func TestSweepRemovesOnlyTheSeriesOfProjectsKinds(t *testing.T) {
	counter := k8smetrics.NewCounterVec(&k8smetrics.CounterOpts{Name: "swept_total", Help: "A test's."}, []string{"group", "resource"})
	legacyregistry.MustRegister(counter)
	t.Cleanup(func() { legacyregistry.Registerer().Unregister(counter) })
	counter.WithLabelValues("", "secrets").Inc()
	counter.WithLabelValues("example.com", "widgets").Inc()
	counter.WithLabelValues("tenant.example", "gizmos").Inc()

	series := &Series{Resolver: tenantstest.Resolver(t, tenantstest.CRD("Widget", "v1"))}
	series.Touch()
	series.Sweep()
	assert.NoError(t, testutil.GatherAndCompare(legacyregistry.DefaultGatherer, strings.NewReader(`
# HELP swept_total [ALPHA] A test's.
# TYPE swept_total counter
swept_total{group="",resource="secrets"} 1
swept_total{group="example.com",resource="widgets"} 1
`), "swept_total"))
}
