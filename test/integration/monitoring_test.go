package integration_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestAlertsPassPromtool(t *testing.T) {
	t.Parallel()
	harness.Program(t, "promtool")
	for _, args := range [][]string{
		{"check", "rules", harness.Root("config/monitoring/alerts.yaml")},
		{"test", "rules", "testdata/alerts_test.yaml"},
	} {
		result := harness.Run(t, exec.Command("promtool", args...))
		assert.Zero(t, result.Code, result.Stdout+result.Stderr)
	}
}

func TestPrometheusLoadsTheAlertsAndFillsEveryPanel(t *testing.T) {
	t.Parallel()
	harness.Program(t, "prometheus")
	m := newMockBackend(t, "any")
	s := harness.Start(t, harness.FilterOn, m.flag())
	m.register(s, "")
	a, hidden := s.Organization("acme", "alice").Project("a"), s.CRD("example.com", "Widget", "Cluster", "Platform")
	s.Admin.Create(clusterRoleBindings, binding("system:monitoring", "User", "carol"))

	address := fmt.Sprint("127.0.0.1:", harness.FreePort(t))
	harness.Spawn(t, exec.Command("prometheus", "--web.listen-address", address, "--storage.tsdb.path", t.TempDir(),
		"--config.file", harness.WriteFile(t, "prometheus.yaml", fmt.Sprintf(`
global: {scrape_interval: 2s, evaluation_interval: 2s}
rule_files: [%q]
scrape_configs:
  - job_name: tenantplane
    scheme: https
    tls_config: {ca_file: %q}
    authorization: {credentials: carol}
    static_configs: [{targets: ["127.0.0.1:%d"]}]
`, harness.Root("config/monitoring/alerts.yaml"), harness.WriteFile(t, "ca.crt", string(s.Admin.Config.CAData)), s.Port))))
	prometheus := harness.NewClient(t, &rest.Config{Host: "http://" + address})
	awaitData := func(query string) {
		prometheus.Await("/api/v1/query?query="+url.QueryEscape(query), "data", func(r harness.Response) bool {
			return r.Code == http.StatusOK && r.Field("data", "result") != "[]"
		})
	}

	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(readFile(t, harness.Root("config/monitoring/dashboard.json"))), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	awaitMetric(t, s, func(count float64) bool { return a.Get(hidden).Code == http.StatusOK && count > 0 }, "tenantplane_hidden_requests_total")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			assert.Contains(t, target.Expr, `job="tenantplane"`)
			awaitData(target.Expr)
		}
	}
	s.Kill()
	awaitData(`ALERTS{alertname="TenantplaneDown", instance!=""}`)
	assert.NotContains(t, prometheus.Get("/api/v1/rules").Body, `"health":"err"`)
}
