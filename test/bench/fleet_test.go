package bench_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const projectsPerOrganization = 100

// fleet is a server with projects p0, p1 and so on, which alice owns.
type fleet struct {
	*harness.Server
	b     *testing.B
	alice *harness.Client
}

func newFleet(b *testing.B, flags ...string) *fleet { return newFleetOf(b, "", flags...) }

// newFleetOf runs another build of the server or, given no program, this one.
func newFleetOf(b *testing.B, program string, flags ...string) *fleet {
	s := harness.New(b, append(flags, allGates)...)
	s.Program = program
	s.Start()
	return &fleet{Server: s, b: b, alice: s.As("alice")}
}

func (f *fleet) project(i int) *harness.Client { return f.alice.InProject(fmt.Sprint("p", i)) }

func (f *fleet) organizationOf(i int) *harness.Client {
	return f.alice.In(scope.ForOrganization(fmt.Sprint("o", i/projectsPerOrganization)))
}

// grow adds projects, and returns the server's CPU for each.
func (f *fleet) grow(from, to int) time.Duration {
	before := cpuOf(f.b, f.Process)
	for i := from; i < to; i += projectsPerOrganization {
		f.Organization(fmt.Sprint("o", i/projectsPerOrganization), "alice")
	}
	inParallel(f.b, 16, from, to, f.fill)
	return (cpuOf(f.b, f.Process) - before) / time.Duration(to-from)
}

// fill is the workload: a project with a Namespace, a Lease, a ConfigMap and a Secret, and six lists.
func (f *fleet) fill(i int) error {
	return f.fillNamed(fmt.Sprint("o", i/projectsPerOrganization), fmt.Sprint("p", i))
}

func (f *fleet) fillNamed(organization, name string) error {
	manifest := `{"apiVersion":"resourcemanager.miloapis.com/v1alpha1","kind":"Project","metadata":{"name":"` + name + `"}}`
	err := want(http.StatusCreated, f.alice.In(scope.ForOrganization(organization)).Do(http.MethodPost, harness.Projects, manifest))
	project := f.alice.InProject(name)
	for _, create := range [][2]string{
		{"/api/v1/namespaces", named("team")},
		{"/apis/coordination.k8s.io/v1/namespaces/default/leases", `{"metadata":{"name":"x"},"spec":{"holderIdentity":"someone"}}`},
		{configMaps, `{"metadata":{"name":"x"},"data":{"key":"value"}}`},
		{secrets, `{"metadata":{"name":"x"},"stringData":{"key":"value"}}`},
	} {
		err = errors.Join(err, want(http.StatusCreated, project.Do(http.MethodPost, create[0], create[1])))
	}
	for _, path := range []string{"/api/v1/namespaces", "/apis/coordination.k8s.io/v1/leases", "/api/v1/configmaps", "/api/v1/secrets", "/api/v1/serviceaccounts", "/api/v1/events"} {
		err = errors.Join(err, want(http.StatusOK, project.Do(http.MethodGet, path, "")))
	}
	return err
}

// footprint is what the server holds.
type footprint struct{ liveKiB, residentMiB, goroutines, etcdWatches, series float64 }

func (f *fleet) footprint() footprint {
	// The second collection empties the pools that the first has only aged.
	f.Admin.Get("/debug/pprof/heap?gc=1")
	f.Admin.Get("/debug/pprof/heap?gc=1")
	socket := filepath.Join(f.Dir, "etcd.sock")
	etcd := harness.NewClient(f.b, &rest.Config{Host: "http://localhost", Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", socket)
	}})
	return footprint{
		liveKiB:     (f.Admin.Metric("go_gc_heap_live_bytes") + f.Admin.Metric("go_memstats_stack_inuse_bytes")) / 1024,
		residentMiB: f.Admin.Metric("process_resident_memory_bytes") / (1 << 20),
		goroutines:  f.Admin.Metric("go_goroutines"),
		etcdWatches: etcd.Metric("etcd_debugging_mvcc_watcher_total"),
		series:      float64(strings.Count(f.Admin.Get("/metrics").Body, "\n")),
	}
}

func (p footprint) String() string {
	return fmt.Sprintf("live %.0f MiB, resident %.0f MiB, %.0f goroutines, %.0f etcd watches, %.0f metric lines",
		p.liveKiB/1024, p.residentMiB, p.goroutines, p.etcdWatches, p.series)
}

func (f *fleet) idlePercent(window time.Duration) float64 {
	before := cpuOf(f.b, f.Process)
	time.Sleep(window)
	return 100 * ratio(cpuOf(f.b, f.Process)-before, window)
}

var writes atomic.Int64

func changeConfigMap(c *harness.Client) error {
	return want(http.StatusOK, c.Do(http.MethodPut, configMaps+"/x", fmt.Sprintf(`{"metadata":{"name":"x"},"data":{"key":"%d"}}`, writes.Add(1))))
}

func readsAndWrites(c *harness.Client) []load {
	return []load{
		{"get", 1000, func(int) error { return want(http.StatusOK, c.Do(http.MethodGet, configMaps+"/x", "")) }},
		{"list", 1000, func(int) error { return want(http.StatusOK, c.Do(http.MethodGet, configMaps, "")) }},
		{"write", 400, func(int) error { return changeConfigMap(c) }},
	}
}

const asInformer = configMaps + "?sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"

// openInformer returns the watch once it has sent the one object and the bookmark.
func openInformer(c *harness.Client) *harness.Watch {
	watch := c.Watch(asInformer)
	watch.Next()
	watch.Next()
	return watch
}

func (f *fleet) requestLoads() []load {
	project := f.project(0)
	const review = `{"spec":{"resourceAttributes":{"verb":"get","resource":"secrets","namespace":"default"}}}`
	aggregated := project.With("Accept", discovery.AcceptV2)
	return append(readsAndWrites(project),
		load{name: "authorization", units: 1000, do: func(int) error {
			return want(http.StatusCreated, project.Do(http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review))
		}},
		load{
			name:  "discovery",
			units: 2000,
			do:    func(int) error { return want(http.StatusOK, aggregated.Do(http.MethodGet, "/apis", "")) },
		},
		load{name: "informer", units: 400, do: func(int) error {
			openInformer(project).Stop()
			return nil
		}})
}

// watchTimes opens a watch in every project, and then times one more, and a write's way to it.
func (f *fleet) watchTimes(projects int) (open, deliver time.Duration) {
	watches := make([]*harness.Watch, projects)
	inParallel(f.b, 8, 0, projects, func(i int) error {
		watches[i] = openInformer(f.project(i))
		return nil
	})
	project := f.project(0)
	deliver = medianOf(f.b, 500, func(int) error {
		defer watches[0].Next()
		return changeConfigMap(project)
	})
	open = medianOf(f.b, 500, func(int) error {
		openInformer(project).Stop()
		return nil
	})
	report("  with every watch open: resident %.0f MiB", f.Admin.Metric("process_resident_memory_bytes")/(1<<20))
	for _, watch := range watches {
		watch.Stop()
	}
	return open, deliver
}

func (f *fleet) restartTime() time.Duration {
	require.Zero(f.b, f.Stop())
	return f.startTime()
}

func (f *fleet) startTime() time.Duration {
	start := time.Now()
	f.Launch()
	// The largest fleets may take longer than the harness waits.
	require.Eventually(f.b, func() bool { return f.Exited() || f.HasBanner() }, 10*time.Minute, 25*time.Millisecond)
	f.AwaitReady()
	return time.Since(start).Round(100 * time.Millisecond)
}
