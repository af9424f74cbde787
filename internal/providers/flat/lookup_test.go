package flat

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantplane/tenantplane/internal/providers/flatname"
)

func TestAProjectIsFoundByItsTagWhileItIsEnrolled(t *testing.T) {
	e := &enrolled{byTag: map[uint64][]string{}}
	e.set("certs", "web", true)
	e.set("certs", "web", true)
	e.set("dns", "db", true)
	assert.Equal(t, []string{"web"}, e.find("certs", flatname.TagOf("web")))
	assert.Empty(t, e.find("certs", flatname.TagOf("db")))

	e.set("certs", "web", false)
	e.set("dns", "db", false)
	assert.Empty(t, e.byTag)
}

// BenchmarkFlatIndex measures what is kept from the moment that a project enrolls, which the server's own heap would hide.
func BenchmarkFlatIndex(b *testing.B) {
	const projects = 10_000
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	before, e := heap(), &enrolled{byTag: map[uint64][]string{}}
	for i := range projects {
		e.set("cert-manager", fmt.Sprint("a-customers-project-", i), true)
	}
	b.ReportMetric((heap()-before)/projects, "bytes/project")
	runtime.KeepAlive(e)
}
