package bench_test

import (
	"cmp"
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

var (
	mostProjects = flag.Int("million.projects", 1_000_000, "How many projects BenchmarkMillion ends with. It first starts on a tenth of them.")
	heapProfile  = flag.String("heap.profile", "", "A file for a heap profile, from BenchmarkMillion or BenchmarkWatches.")
)

// containerLimit is what the server makes of a container of 6 GiB.
const containerLimit = "GOMEMLIMIT=5529MiB"

// copiedFleet is a server on an outside etcd, whose projects are copies of its first. Names have one length, which protobuf needs.
type copiedFleet struct {
	*fleet
	outside                   *harness.Etcd
	ofProject, ofOrganization []*mvccpb.KeyValue
	projectUID                string
	size                      int
}

func copiedProject(i int) string      { return fmt.Sprintf("p%07d", i) }
func copiedOrganization(i int) string { return fmt.Sprintf("o%07d", i/projectsPerOrganization) }

func newCopiedFleet(b *testing.B) *copiedFleet {
	// By default etcd keeps its last 10,000 transactions in memory and in its log, and the copying makes those huge.
	etcd := harness.StartEtcd(b, 1, "--quota-backend-bytes=17179869184", "--max-txn-ops=1000", "--snapshot-count=500", "--snapshot-catchup-entries=100")
	f := &copiedFleet{fleet: newFleet(b, etcd.Flag()), outside: etcd, size: 1}
	f.Env = append(f.Env, containerLimit)
	f.Organization(copiedOrganization(0), "alice")
	require.NoError(b, f.fillNamed(copiedOrganization(0), copiedProject(0)))
	f.projectUID = f.Admin.Get(harness.Projects+"/"+copiedProject(0)).Field("metadata", "uid")
	awaitIdle(b, f.Server)
	all, err := etcd.Client.Get(b.Context(), "/registry/", clientv3.WithPrefix())
	require.NoError(b, err)
	for _, kv := range all.Kvs {
		if strings.Contains(string(kv.Key), copiedProject(0)) {
			f.ofProject = append(f.ofProject, kv)
		} else if strings.Contains(string(kv.Key), copiedOrganization(0)) {
			f.ofOrganization = append(f.ofOrganization, kv)
		}
	}
	return f
}

// growTo copies keys while the server is stopped, and returns how long it then takes to start.
func (f *copiedFleet) growTo(size int) time.Duration {
	require.Zero(f.b, f.Stop())
	inParallel(f.b, 4, f.size/projectsPerOrganization, size/projectsPerOrganization, func(organization int) error {
		var puts []clientv3.Op
		for i := max(1, organization*projectsPerOrganization); i < (organization+1)*projectsPerOrganization; i++ {
			originals := f.ofProject
			if i%projectsPerOrganization == 0 {
				originals = slices.Concat(f.ofOrganization, f.ofProject)
			}
			rename := strings.NewReplacer(copiedProject(0), copiedProject(i), copiedOrganization(0), copiedOrganization(i),
				f.projectUID, copiedProject(i)+f.projectUID[len(copiedProject(i)):])
			for _, kv := range originals {
				puts = append(puts, clientv3.OpPut(rename.Replace(string(kv.Key)), rename.Replace(string(kv.Value))))
			}
		}
		_, err := f.outside.Client.Txn(f.b.Context()).Then(puts...).Commit()
		return err
	})
	f.size = size
	return f.startTime()
}

// loadsIn spreads each load over some of the projects, evenly spaced.
func (f *copiedFleet) loadsIn(active int) (loads []load) {
	each := make([][]load, active)
	for i := range each {
		each[i] = readsAndWrites(f.alice.InProject(copiedProject(i * (f.size / active))))
	}
	for kind, l := range each[0] {
		// Among a million, fewer would span only one garbage collection, or none.
		loads = append(loads, load{name: l.name, units: 30_000, do: func(i int) error { return each[i*7919%active][kind].do(i) }})
	}
	return loads
}

func (f *fleet) saveHeapProfile() {
	if *heapProfile != "" {
		require.NoError(f.b, os.WriteFile(*heapProfile, []byte(f.Admin.Get("/debug/pprof/heap?gc=1").Body), 0o600))
	}
}

// BenchmarkMillion has one project in a hundred active.
func BenchmarkMillion(b *testing.B) {
	const few = 100
	small, large := newCopiedFleet(b), newCopiedFleet(b)
	small.growTo(few)
	tenth := large.growTo(*mostProjects / 10)
	report("%d projects: ready in %v, at a peak of %d MiB resident", large.size, tenth, peakResidentMiB(b, large.Process))
	whole := large.growTo(*mostProjects)
	report("%d projects: ready in %v, %.1f times as long, at a peak of %d MiB resident", large.size, whole, ratio(whole, tenth), peakResidentMiB(b, large.Process))
	report("the last project's first write takes %v", medianOf(b, 1, func(int) error { return changeConfigMap(large.alice.InProject(copiedProject(large.size - 1))) }))
	large.awaitMeasured()
	awaitIdle(b, large.Server)

	active := cmp.Or(large.size/100, 1)
	amongFew, amongMany := small.loadsIn(few), large.loadsIn(active)
	for i, l := range amongMany {
		inParallel(b, 8, 0, active, l.do)
		cpu, _ := compare(b, 8, l.units,
			contender{processes: []*harness.Process{small.Process}, do: amongFew[i].do},
			contender{processes: []*harness.Process{large.Process}, do: rotating(l.do)})
		report("%-5s %v CPU with %d active, and %v among %d: %.2f", l.name, cpu[1], active, cpu[0], few, ratio(cpu[1], cpu[0]))
	}
	large.Admin.Want(http.StatusOK, http.MethodGet, "/debug/pprof/heap?gc=1", "")
	report("live heap %.0f MiB; peak resident %d MiB", large.Admin.Metric("go_gc_heap_live_bytes")/(1<<20), peakResidentMiB(b, large.Process))
	large.saveHeapProfile()
}

// rotating goes on to other projects in each round.
func rotating(do work) work {
	var next atomic.Int64
	return func(int) error { return do(int(next.Add(1))) }
}

// BenchmarkMoreThanMemory gives a replica of 2 GiB five times that to serve: 1,000 projects, each with 100 ConfigMaps of 105 KiB.
func BenchmarkMoreThanMemory(b *testing.B) {
	const projects, objects, perWrite, firstName = 1000, 100, 10, "large-000"
	f := newCopiedFleet(b)
	f.Env = append(f.Env, "GOMEMLIMIT=1843MiB")
	f.growTo(projects)
	f.alice.InProject(copiedProject(0)).Create(configMaps, fmt.Sprintf(`{"metadata":{"name":%q},"data":{"key":"%s"}}`, firstName, strings.Repeat("x", 105<<10)))
	original, err := f.outside.Client.Get(b.Context(), "/registry/configmaps/"+copiedProject(0)+"/default/"+firstName)
	require.NoError(b, err)
	require.Zero(b, f.Stop())
	inParallel(b, 4, 0, projects*objects/perWrite, func(write int) error {
		var puts []clientv3.Op
		for i := write * perWrite; i < (write+1)*perWrite; i++ {
			rename := strings.NewReplacer(copiedProject(0), copiedProject(i/objects), firstName, fmt.Sprintf("large-%03d", i%objects))
			puts = append(puts, clientv3.OpPut(rename.Replace(string(original.Kvs[0].Key)), rename.Replace(string(original.Kvs[0].Value))))
		}
		_, err := f.outside.Client.Txn(b.Context()).Then(puts...).Commit()
		return err
	})
	report("ready in %v", f.startTime())
	f.awaitMeasured()
	inParallel(b, 2, 0, projects/10, func(i int) error {
		return want(http.StatusOK, f.alice.InProject(copiedProject(i)).Do(http.MethodGet, configMaps, ""))
	})
	report("after a tenth of the projects have been listed, the peak is %d MiB resident", peakResidentMiB(b, f.Process))
	compareFirstLists(b, 20, func(i int) *harness.Client { return f.alice.InProject(copiedProject(projects - 1 - i)) })
}

func (f *copiedFleet) awaitMeasured() {
	ready := time.Now()
	require.Eventually(f.b, func() bool { return f.Admin.Metric("tenantplane_mirror_unmeasured") == 0 }, 20*time.Minute, time.Second)
	report("every size is known %v later; etcd holds %.0f MiB", time.Since(ready).Round(time.Second), f.Admin.Metric("tenantplane_etcd_size_bytes")/(1<<20))
}

// BenchmarkIdleProject compares the first list in a project whose values have been dropped with the second.
func BenchmarkIdleProject(b *testing.B) {
	const projects, objects = 40, 100
	etcd := harness.StartEtcd(b, 1)
	f := newFleet(b, etcd.Flag(), "--mirror-bytes=4Mi") // That holds about a third of them.
	f.grow(0, projects)
	inParallel(b, 8, 0, projects*objects, func(i int) error {
		manifest := fmt.Sprintf(`{"metadata":{"name":"o%d"},"data":{"key":"%s"}}`, i, strings.Repeat("x", 1000))
		return want(http.StatusCreated, f.project(i/objects).Do(http.MethodPost, configMaps, manifest))
	})
	compareFirstLists(b, 5*projects, func(i int) *harness.Client { return f.project(i % projects) })
}

// compareFirstLists lists twice in each of some idle projects.
func compareFirstLists(b *testing.B, count int, idle func(i int) *harness.Client) {
	var first, second []time.Duration
	for i := range count {
		list := func(int) error { return want(http.StatusOK, idle(i).Do(http.MethodGet, configMaps, "")) }
		first, second = append(first, medianOf(b, 1, list)), append(second, medianOf(b, 1, list))
	}
	report("an idle project's first list takes %v, and the next %v: %.1f times as long", median(first), median(second), ratio(median(first), median(second)))
}
