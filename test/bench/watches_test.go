package bench_test

import (
	"testing"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// BenchmarkWatches opens watches as informers do, and sends each an event.
func BenchmarkWatches(b *testing.B) {
	const projects, watches = 100, 10_000
	f := newFleet(b, "--organization-budget-factor=100")
	f.grow(0, projects)
	clients := make([]*harness.Client, projects)
	for i := range clients {
		clients[i] = f.project(i)
	}
	// Requests that leave nothing open first bring garbage to its usual level.
	inParallel(b, 8, 0, watches, func(i int) error {
		openInformer(clients[i%projects]).Stop()
		return nil
	})
	residentKiB := func() float64 { return f.Admin.Metric("process_resident_memory_bytes") / 1024 }
	before, beforeKiB := f.footprint(), residentKiB()
	open := make([]*harness.Watch, watches)
	inParallel(b, 8, 0, watches, func(i int) error {
		open[i] = openInformer(clients[i%projects])
		return nil
	})
	for range 5 {
		inParallel(b, 8, 0, projects, func(i int) error { return changeConfigMap(clients[i]) })
		for _, watch := range open {
			watch.Next()
		}
	}
	busyKiB, after := residentKiB(), f.footprint()
	report("a watch takes %.1f KiB resident, %.1f KiB of live heap and stacks, and %.1f goroutines; stacks are %.0f MiB",
		(busyKiB-beforeKiB)/watches, (after.liveKiB-before.liveKiB)/watches, (after.goroutines-before.goroutines)/watches,
		f.Admin.Metric("go_memstats_stack_inuse_bytes")/(1<<20))
	report("the server is %.0f MiB resident without them, and %.0f with", beforeKiB/1024, busyKiB/1024)
	f.saveHeapProfile()
	for _, watch := range open {
		watch.Stop()
	}
}
