package bench_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func BenchmarkReadCache(b *testing.B) {
	s, backend := harness.StartWithExampleBackend(b, allGates)
	project := s.Organization("acme", "alice").Project("a")
	for i := range 20 {
		project.Create(harness.Notes, named(fmt.Sprint("n", i)))
	}
	project.Await(harness.Notes+"?resourceVersion=0", "a hit", func(r harness.Response) bool { return r.Header.Get("X-Cache") == "HIT" })

	read := func(path, cache string) work {
		return func(int) error {
			response := project.Do(http.MethodGet, path, "")
			if response.Header.Get("X-Cache") != cache {
				return errors.New("the request took the other path")
			}
			return want(http.StatusOK, response)
		}
	}
	// The cache passes on any parameter that it does not know, and the backend ignores this one.
	costs := cpuPerUnit(b, []load{
		{"get", 2000, read(harness.Notes+"/n0?resourceVersion=0", "HIT")}, {"get", 500, read(harness.Notes+"/n0?proxied", "")},
		{"list", 2000, read(harness.Notes+"?resourceVersion=0", "HIT")}, {"list", 500, read(harness.Notes+"?proxied", "")},
	}, s.Process, backend)
	for i, name := range []string{"get", "list of 20"} {
		report("%s: hit %v, proxied %v of server and backend CPU: %.2f", name, costs[2*i], costs[2*i+1], ratio(costs[2*i], costs[2*i+1]))
	}
}
