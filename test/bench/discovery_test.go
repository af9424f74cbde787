package bench_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/discovery"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func BenchmarkDiscovery(b *testing.B) {
	inProject := func(gates string) func(*testing.B) (*harness.Server, *harness.Client) {
		return func(b *testing.B) (*harness.Server, *harness.Client) {
			s := harness.Start(b, gates)
			return s, s.Organization("acme", "alice").Project("a")
		}
	}
	for _, subject := range []struct {
		name  string
		start func(*testing.B) (*harness.Server, *harness.Client)
	}{
		{"filter-on", inProject(harness.FilterOn)},
		{"filter-off", inProject("--feature-gates=DiscoveryContextFilter=false")},
		{"kube-apiserver", func(b *testing.B) (*harness.Server, *harness.Client) {
			s := harness.StartKubeAPIServer(b)
			return s, s.As("alice")
		}},
	} {
		b.Run(subject.name, func(b *testing.B) {
			s, tenant := subject.start(b)
			for _, crds := range [][2]int{{0, 44}, {44, 500}} {
				installCRDs(b, s, crds[0], crds[1])
				units := 3000
				if subject.name != "filter-on" {
					units = 30_000 / crds[1] // These encode the document for every request.
				}
				measureDiscovery(b, s, tenant, fmt.Sprintf("%s, %d CRDs", subject.name, crds[1]), units)
			}
		})
	}
}

// installCRDs puts four in each group, and shows all of them to projects.
func installCRDs(b *testing.B, s *harness.Server, from, to int) {
	inParallel(b, 4, from, to, func(i int) error {
		manifest := harness.CRDManifest(fmt.Sprintf("group%d.example.com", i/4), fmt.Sprint("Widget", i), "Namespaced", "")
		return want(http.StatusCreated, s.Admin.Do(http.MethodPost, harness.CRDs, manifest))
	})
	s.Admin.With("Accept", discovery.AcceptV2).Await("/apis", "every CRD", func(r harness.Response) bool {
		return strings.Count(r.Body, `"singularResource":"widget`) == to
	})
	awaitIdle(b, s)
}

// awaitIdle lets the controllers finish what the set-up gave them to do, for up to two minutes.
func awaitIdle(b *testing.B, s *harness.Server) {
	const window = 5 * time.Second // Longer than the garbage collector takes to notice a new kind.
	for range 24 {
		before := cpuOf(b, s.Process)
		time.Sleep(window)
		if cpuOf(b, s.Process)-before < window/10 {
			return
		}
	}
}

func measureDiscovery(b *testing.B, s *harness.Server, tenant *harness.Client, title string, units int) {
	get := func(c *harness.Client, path string, code int) work {
		return func(int) error { return want(code, c.Do(http.MethodGet, path, "")) }
	}
	plain := tenant.With("Accept", discovery.AcceptV2)
	document := plain.Get("/apis")
	loads := []load{
		{"/version", 3000, get(s.As("alice"), "/version", http.StatusOK)},
		{"plain", units, get(plain, "/apis", http.StatusOK)},
		{"gzip", units, get(plain.With("Accept-Encoding", "gzip"), "/apis", http.StatusOK)},
		{"revalidated", 3000, get(plain.With("If-None-Match", document.Header.Get("ETag")), "/apis", http.StatusNotModified)},
	}
	costs := cpuPerUnit(b, loads, s.Process)
	report("%s, %d bytes: /version %v; plain %.2f, gzip %.2f, revalidated %.2f", title, len(document.Body),
		costs[0], ratio(costs[1], costs[0]), ratio(costs[2], costs[0]), ratio(costs[3], costs[0]))
}
