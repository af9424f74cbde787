package bench_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	manyProjects = 8
	// loadFor is longer than a leader may go without renewing its Lease.
	loadFor = 12 * time.Second
)

var neighbourFlag = flag.String("neighbours.flag", "", "one more flag for the server of BenchmarkNeighbours")

// BenchmarkNeighbours times a quiet project while another organization runs each of the nuisances.
func BenchmarkNeighbours(b *testing.B) {
	for _, n := range slices.Concat(nuisances, ownAPINuisances, historyNuisances) {
		b.Run(n.name+"/one", func(b *testing.B) { disturb(b, n, 1) })
		b.Run(n.name+"/many", func(b *testing.B) { disturb(b, n, manyProjects) })
	}
}

func disturb(b *testing.B, n nuisance, projects int) {
	f := newFleet(b, append(strings.Fields(*neighbourFlag), ownAPIsOn)...)
	quiet := f.Organization("calm", "bob").Project("quiet").OnOwnConnection()
	quiet.Create(configMaps, named("x"))
	f.Organization("o0", "alice")
	loud := &loudTenant{fleet: f}
	for i := range projects {
		loud.projects = append(loud.projects, f.organizationOf(i).Project(fmt.Sprint("p", i)).OnOwnConnection())
	}
	run := n.prepare(loud)
	awaitIdle(b, f.Server)
	lostLease := lead(b, quiet)
	usual := timeQuietly(b, quiet, time.After(2*time.Second))

	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	cpuBefore, start := cpuOf(b, f.Process), time.Now()
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	// Some loads are a deletion that ends by itself, and a figure from after that would flatter the server.
	over := make(chan time.Time)
	go func() {
		time.AfterFunc(loadFor, stop)
		running.Wait()
		close(over)
	}()
	var cleanUp time.Duration
	var cleaning sync.WaitGroup
	cleaning.Go(func() {
		time.Sleep(time.Second)
		cleanUp = timeCleanUp(quiet)
	})
	disturbed := timeQuietly(b, quiet, over)
	took := time.Since(start)
	cleaning.Wait()

	line := ""
	for i, name := range []string{"get", "list", "write", "event"} {
		verdict := ""
		if disturbed[i] > max(3*usual[i], usual[i]+10*time.Millisecond) {
			verdict = " MISSED"
		}
		line += fmt.Sprintf("%s %.1f to %.1f ms%s; ", name, usual[i].Seconds()*1e3, disturbed[i].Seconds()*1e3, verdict)
	}
	report("%sclean-up %.1f s; leader lost: %t", line, cleanUp.Seconds(), lostLease.Load())
	report("for %.0f s the loud were served %d and refused %d; server at %.0f%% of a core, and at most %d MiB resident",
		took.Seconds(), loud.served.Load(), loud.refused.Load(), 100*ratio(cpuOf(b, f.Process)-cpuBefore, took), peakResidentMiB(b, f.Process))
	if n.then != nil {
		n.then(loud)
	}
}

// timeQuietly returns the medians of a get, a list, a write, and a write with its event. Any answer but 200 fails the run.
func timeQuietly(b *testing.B, c *harness.Client, until <-chan time.Time) (medians []time.Duration) {
	watch := c.Watch(configMaps + "?resourceVersion=" + c.Get(configMaps).List().ResourceVersion)
	defer watch.Stop()
	loads := readsAndWrites(c)
	took := make([][]time.Duration, len(loads)+1)
	for {
		var start time.Time
		for i, l := range loads {
			time.Sleep(5 * time.Millisecond)
			start = time.Now()
			require.NoError(b, l.do(0))
			took[i] = append(took[i], time.Since(start))
		}
		watch.Next()
		took[len(loads)] = append(took[len(loads)], time.Since(start))
		select {
		case <-until:
			for _, times := range took {
				medians = append(medians, median(times))
			}
			return medians
		default:
		}
	}
}

// timeCleanUp returns the longer of the times that an owned object and a namespace take to go.
func timeCleanUp(c *harness.Client) (longest time.Duration) {
	const namespace = namespaces + "/brief"
	owner := c.Create(secrets, named("owner")).Object()
	c.Create(secrets, ownedBy(owner, "dependent"))
	c.Create(namespaces, named("brief"))
	c.Create(namespace+"/configmaps", named("x"))
	for deleted, gone := range map[string]string{secrets + "/owner": secrets + "/dependent", namespace: namespace} {
		start := time.Now()
		c.Delete(deleted)
		c.AwaitCode(http.StatusNotFound, gone)
		longest = max(longest, time.Since(start))
	}
	return longest
}

func ownedBy(owner metav1.PartialObjectMetadata, name string) string {
	return fmt.Sprintf(`{"metadata":{"name":%q,"ownerReferences":[{"apiVersion":"v1","kind":%q,"name":%q,"uid":%q}]}}`, name, owner.Kind, owner.Name, owner.UID)
}

// lead holds a Lease with controller-runtime's default timings, until the benchmark ends.
func lead(b *testing.B, c *harness.Client) (lost *atomic.Bool) {
	lost, leading := &atomic.Bool{}, make(chan struct{})
	go leaderelection.RunOrDie(klog.NewContext(b.Context(), logr.Discard()), leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "leader"},
			Client:    c.Kube().CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: "quiet"},
		},
		LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(leading) },
			OnStoppedLeading: func() { lost.Store(true) },
		},
	})
	<-leading
	return lost
}

func peakResidentMiB(b *testing.B, p *harness.Process) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	require.NoError(b, err)
	kibibytes, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	require.NoError(b, err)
	return kibibytes >> 10
}
