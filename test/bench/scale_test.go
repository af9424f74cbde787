package bench_test

import (
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

var (
	limitProjects = flag.Int("limit.projects", 0, "How many projects BenchmarkLimit tries for. It is skipped at 0.")
	limitTime     = flag.Duration("limit.time", time.Hour, "When BenchmarkLimit stops adding projects.")
)

func BenchmarkScale(b *testing.B) {
	const baseline, largest = 100, 10_000
	f := newFleet(b)
	var firstFootprint footprint
	var firstCosts []time.Duration
	var firstOpen, firstDeliver time.Duration
	have := 0
	for _, size := range []int{baseline, 1000, largest} {
		perProject := f.grow(have, size)
		have = size
		awaitIdle(b, f.Server)
		// Upstream has work that comes round every minute, and every five.
		window := time.Minute
		if size == largest {
			window = 5 * time.Minute
		}
		idle, held := f.idlePercent(window), f.footprint()
		report("%d projects: %v to create and fill one; idle %.1f%% of a core; %v", size, perProject, idle, held)
		loads := f.requestLoads()
		costs := cpuPerUnit(b, loads, f.Process)
		open, deliver := f.watchTimes(size)
		if size == baseline {
			firstCosts, firstOpen, firstDeliver = costs, open, deliver
			firstFootprint = held
		} else {
			report("  live heap and stacks per project: %.1f KiB", (held.liveKiB-firstFootprint.liveKiB)/float64(size-baseline))
		}
		for i, l := range loads {
			report("  %-14s %v CPU, %.2f of that at %d", l.name, costs[i], ratio(costs[i], firstCosts[i]), baseline)
		}
		report("  open a watch   %v, %.2f; write to event %v, %.2f", open, ratio(open, firstOpen), deliver, ratio(deliver, firstDeliver))
		// This also clears what the measurements left in the history.
		report("  restart to ready: %v", f.restartTime())
	}
}

// BenchmarkLimit adds projects until it has enough, or runs out of time.
func BenchmarkLimit(b *testing.B) {
	if *limitProjects == 0 {
		b.Skip("set -limit.projects")
	}
	const step = 5000
	f, start := newFleet(b), time.Now()
	for have := 0; have < *limitProjects && time.Since(start) < *limitTime; have += step {
		perProject := f.grow(have, have+step)
		report("%d projects after %v: %v for one; etcd %.0f MiB; %v", have+step, time.Since(start).Round(time.Second), perProject,
			f.Admin.Metric("tenantplane_etcd_size_bytes")/(1<<20), f.footprint())
	}
	report("restart to ready: %v", f.restartTime())
}

// BenchmarkRestart copies one project's keys in etcd, which takes two minutes where the API would take thirty.
func BenchmarkRestart(b *testing.B) {
	const projects, perWrite = 100_000, 10
	f := newFleet(b)
	f.grow(0, perWrite)
	etcd := f.etcd()
	all, err := etcd.Get(b.Context(), "/registry/", clientv3.WithPrefix())
	require.NoError(b, err)
	original := slices.DeleteFunc(all.Kvs, func(kv *mvccpb.KeyValue) bool { return !strings.Contains(string(kv.Key)+"/", "/p0/") })
	inParallel(b, 4, 1, projects/perWrite, func(write int) error {
		var puts []clientv3.Op
		for i := write * perWrite; i < (write+1)*perWrite; i++ {
			rename := strings.NewReplacer("/p0", fmt.Sprint("/p", i), `"p0"`, fmt.Sprintf(`"p%d"`, i))
			for _, kv := range original {
				puts = append(puts, clientv3.OpPut(rename.Replace(string(kv.Key)), rename.Replace(string(kv.Value))))
			}
		}
		_, err := etcd.Txn(b.Context()).Then(puts...).Commit()
		return err
	})
	report("restart to ready with %d projects: %v", projects, f.restartTime())
	awaitIdle(b, f.Server)
	report("%v", f.footprint())
}

// BenchmarkChurn runs a second time with a history that the first round fills, so that any later growth is a leak.
func BenchmarkChurn(b *testing.B) {
	b.Run("the default history", func(b *testing.B) { churn(newFleet(b)) })
	b.Run("a full history", func(b *testing.B) { churn(newFleet(b, "--watch-history-bytes=1Mi")) })
}

func churn(f *fleet) {
	b := f.b
	const projects = 200
	f.Organization("o0", "alice")
	f.Organization("o1", "alice")
	report("before: %v", f.footprint())
	for round := 1; round <= 3; round++ {
		inParallel(b, 16, 0, projects, f.fill)
		start := time.Now()
		f.Admin.Delete(harness.Projects)
		f.Admin.AwaitBody(harness.Projects+"?limit=1", `"items":[]`)
		took := time.Since(start).Round(100 * time.Millisecond)
		awaitIdle(b, f.Server)
		report("round %d, deleted in %v: %v", round, took, f.footprint())
	}
	require.NoError(b, f.fill(0))
	start := time.Now()
	f.Admin.Delete(harness.Projects + "/p0")
	f.Admin.AwaitCode(http.StatusNotFound, harness.Projects+"/p0")
	report("one project is deleted in %v", time.Since(start).Round(100*time.Millisecond))
}

func BenchmarkProjectAgainstPlatform(b *testing.B) {
	f := newFleet(b)
	f.grow(0, projectsPerOrganization)
	f.Admin.Create(configMaps, `{"metadata":{"name":"x"},"data":{"key":"value"}}`)
	f.Admin.Create("/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings",
		"{metadata: {name: alice}, roleRef: {kind: ClusterRole, name: 'tenantplane:owner'}, subjects: [{kind: User, name: alice}]}")
	f.alice.AwaitCode(http.StatusOK, configMaps)
	project := f.project(0)
	loads := append(readsAndWrites(project), readsAndWrites(f.alice)...)
	costs := cpuPerUnit(b, loads, f.Process)
	for i, l := range loads[:3] {
		report("%-5s project %v, platform %v: %.2f", l.name, costs[i], costs[i+3], ratio(costs[i], costs[i+3]))
	}
}

// BenchmarkMemberships asks for those of a user who is in three projects, among few and among many.
func BenchmarkMemberships(b *testing.B) {
	const path = "/apis/tenantplane.io/v1alpha1/memberships"
	f := newFleet(b)
	f.grow(0, 100)
	for i := range 3 {
		f.project(i).Create(rbac+"/clusterrolebindings", "{metadata: {name: bob}, roleRef: {kind: ClusterRole, name: edit}, subjects: [{kind: User, name: bob}]}")
	}
	bob := f.As("bob")
	cost := func() time.Duration {
		awaitIdle(b, f.Server)
		require.Len(b, bob.Get(path).Names(), 3)
		ask := func(int) error { return want(http.StatusOK, bob.Do(http.MethodGet, path, "")) }
		return cpuPerUnit(b, []load{{units: 5000, do: ask}}, f.Process)[0]
	}
	few := cost()
	f.grow(100, 10_000)
	many := cost()
	report("%v CPU with 100 projects, and %v with 10,000: %.2f", few, many, ratio(many, few))
	report("%v", f.footprint())
}
