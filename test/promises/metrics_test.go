package promises_test

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	// documentedList holds tenantplane's own metrics and those that config/monitoring or the docs name.
	// Each has a line NAME, and a line NAME{LABEL} for each of its labels.
	documentedList = "metrics.txt"
	// exposedList holds every family of metrics that the release's server showed, upstream's included.
	exposedList = "all-metrics.txt"
	// unreliableList holds patterns for the families in exposedList that a healthy server may not show.
	unreliableList = "testdata/unreliable-metrics.txt"
)

var (
	familyLine = regexp.MustCompile(`(?m)^# TYPE (\w+) `)
	seriesLine = regexp.MustCompile(`(?m)^(\w+)\{(.*)\} `)
	labelPair  = regexp.MustCompile(`(\w+)="(?:[^"\\]|\\.)*"`)
	metricName = regexp.MustCompile(`\b(?:tenantplane|apiserver|etcd|workqueue|process|go)_[a-z0-9_]*[a-z0-9]\b`)
)

func TestNoMetricIsGone(t *testing.T) {
	s := startBusyServer(t)
	if recording() {
		recordMetrics(t, s)
		return
	}
	documented, exposed := promised(t, documentedList), withoutUnreliable(t, promised(t, exposedList))
	awaitMetrics(t, s, func(c *assert.CollectT, families, labels sets.Set[string]) {
		assertNoneGone(c, documentedList, documented, families.Union(labels))
		assertNoneGone(c, exposedList, exposed, families)
	})
}

// startBusyServer gives a series to each of tenantplane's metrics. One with labels is not shown until it has one.
func startBusyServer(t *testing.T) *harness.Server {
	backend := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path != "/apis/backend.example.com/v1" {
			http.NotFound(w, req)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "backend.example.com/v1", "resources": []}`)
	}))
	backend.Config.ErrorLog = log.New(io.Discard, "", 0) // The server is killed with connections open.
	backend.StartTLS()
	t.Cleanup(backend.Close)

	s := harness.Start(t, "--feature-gates=DiscoveryContextFilter=true,BackendReadCache=true", "--backup-dir", t.TempDir(),
		"--service-endpoint=test/backend="+backend.Listener.Addr().String())
	s.Admin.Create("/apis/apiregistration.k8s.io/v1/apiservices", `
metadata: {name: v1.backend.example.com, annotations: {tenantplane.io/read-cache: "true"}}
spec:
  group: backend.example.com
  version: v1
  groupPriorityMinimum: 1000
  versionPriority: 10
  service: {namespace: test, name: backend}
  insecureSkipTLSVerify: true`)
	s.Admin.AwaitBody("/apis/backend.example.com/v1", "APIResourceList")
	// The read cache cannot answer this, and counts a bypass.
	s.Admin.Want(http.StatusNotFound, http.MethodGet, "/apis/backend.example.com/v1/things", "")

	hiddenFromProjects := s.CRD("example.com", "Widget", "Cluster", "Platform")
	s.Organization("acme", "alice").Project("web").Get(hiddenFromProjects)
	return s
}

// awaitMetrics polls until the assertions hold. It polls slowly, because the page is large.
func awaitMetrics(t *testing.T, s *harness.Server, assertions func(c *assert.CollectT, families, labels sets.Set[string])) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		families, labels := parseMetrics(s.Admin.Do(http.MethodGet, "/metrics", "").Body)
		assertions(c, families, labels)
	}, time.Minute, 2*time.Second)
}

// parseMetrics returns the families' names, and their labels as NAME{LABEL}.
func parseMetrics(body string) (families, labels sets.Set[string]) {
	families, labels = sets.New[string](), sets.New[string]()
	for _, family := range familyLine.FindAllStringSubmatch(body, -1) {
		families.Insert(family[1])
	}
	for _, series := range seriesLine.FindAllStringSubmatch(body, -1) {
		for _, pair := range labelPair.FindAllStringSubmatch(series[2], -1) {
			labels.Insert(series[1] + "{" + pair[1] + "}")
		}
	}
	return families, labels
}

func withoutUnreliable(t *testing.T, families sets.Set[string]) sets.Set[string] {
	patterns := sets.List(readList(t, unreliableList))
	return sets.New(slices.DeleteFunc(sets.List(families), func(family string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool {
			matches, err := path.Match(pattern, family)
			require.NoError(t, err, pattern)
			return matches
		})
	})...)
}

// recordMetrics fails if the server does not show a documented metric. startBusyServer must then give it a series.
func recordMetrics(t *testing.T, s *harness.Server) {
	documented := documentedMetrics(t)
	awaitMetrics(t, s, func(c *assert.CollectT, families, _ sets.Set[string]) {
		assert.Empty(c, sets.List(documented.Difference(families)), "documented, but not shown")
	})
	families, labels := parseMetrics(s.Admin.Get("/metrics").Body)
	for name := range families.Union(labels) {
		family, _, _ := strings.Cut(name, "{")
		if documented.Has(family) || strings.HasPrefix(family, "tenantplane_") {
			documented.Insert(name)
		}
	}
	record(t, documentedList, documented)
	record(t, exposedList, families)
}

func documentedMetrics(t *testing.T) sets.Set[string] {
	names := sets.New[string]()
	for _, pattern := range []string{"README.md", "docs/*.md", "config/monitoring/*"} {
		files, err := filepath.Glob(harness.Root(pattern))
		require.NoError(t, err)
		require.NotEmpty(t, files, pattern)
		for _, file := range files {
			content, err := os.ReadFile(file)
			require.NoError(t, err)
			names.Insert(metricName.FindAllString(string(content), -1)...)
		}
	}
	return names
}
