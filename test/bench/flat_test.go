package bench_test

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	coordinationinformers "k8s.io/client-go/informers/coordination/v1"
	"k8s.io/client-go/kubernetes"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/pkg/allprojects"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// readyIn returns how long an informer of every Lease takes to fill.
func readyIn(b *testing.B, informer cache.SharedIndexInformer, projects int) time.Duration {
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	start := time.Now()
	go informer.RunWithContext(ctx)
	<-informer.HasSyncedChecker().Done()
	took := time.Since(start)
	require.Len(b, informer.GetStore().ListKeys(), projects)
	return took
}

// everydayLoads are a get, a write, and a write with its event, on the Lease at a path.
func everydayLoads(b *testing.B, c *harness.Client, name, leases string) []load {
	var version atomic.Int64
	write := func(lease string) error {
		return want(http.StatusOK, c.Do(http.MethodPatch, leases+"/"+lease, fmt.Sprintf(`{"spec":{"holderIdentity":"h%d"}}`, version.Add(1))))
	}
	c.Create(leases, named(name))
	watch, oneAtATime := c.Watch(leases+"?fieldSelector=metadata.name="+name), sync.Mutex{}
	watch.Next()
	typed := coordinationv1client.NewForConfigOrDie(withProtobuf(c.Config)).Leases(path.Base(path.Dir(leases)))
	return []load{
		{name: "get", units: 1500, do: func(int) error { return want(http.StatusOK, c.Do(http.MethodGet, leases+"/agent", "")) }},
		{name: "patch", units: 400, do: func(int) error { return write("agent") }},
		{name: "create in protobuf", units: 400, do: func(int) error {
			_, err := typed.Create(b.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{GenerateName: "l"}}, metav1.CreateOptions{})
			return err
		}},
		{name: "write to event", units: 300, do: func(int) error {
			oneAtATime.Lock()
			defer oneAtATime.Unlock()
			defer watch.Next()
			return write(name)
		}},
	}
}

func withProtobuf(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.ContentType, config.QPS = runtime.ContentTypeProtobuf, -1
	return config
}

func BenchmarkFlat(b *testing.B) {
	f, total := newFleet(b), *providerProjects
	f.Organization("vendor", "carol").Project("home")
	f.Admin.Create(providers, `{apiVersion: tenantplane.io/v1alpha1, kind: Provider, metadata: {name: heartbeats},
spec: {home: home, subjects: [{kind: User, name: bob}], rules: [{apiGroups: [coordination.k8s.io], resources: [leases], verbs: ["*"]}]}}`)
	bob, config := f.As("bob"), rest.CopyConfig(f.As("bob").Config)
	config.Host += tenantplane.FlatClusterPath("heartbeats")
	flat := harness.NewClient(b, config)
	f.growEnrolled(0, 100)
	compareRequests(f, flat, bob)
	f.growEnrolled(100, total)

	time.Sleep(12 * time.Second) // What was decoded is kept for a while.
	before := f.footprint()
	var took [2][]time.Duration
	for range 5 {
		// Each must find nothing that the other has decoded.
		time.Sleep(6 * time.Second)
		all := coordinationv1client.NewForConfigOrDie(withProtobuf(bob.In(scope.ForAllProjects()).Config)).Leases("")
		took[0] = append(took[0], readyIn(b, cache.NewSharedIndexInformer(allprojects.ListWatch(all), &coordinationv1.Lease{}, 0, nil), total))
		time.Sleep(6 * time.Second)
		took[1] = append(took[1], readyIn(b, coordinationinformers.NewLeaseInformer(kubernetes.NewForConfigOrDie(withProtobuf(config)), "", 0, nil), total))
	}
	report("an informer over %d projects: ready in %v, and on the all-projects URL in %v: %.2f", total, median(took[1]), median(took[0]), ratio(median(took[1]), median(took[0])))

	leases := flat.Get(allLeases).List().Items
	flat.Watch(allLeases + "?fieldSelector=metadata.name=none")
	inParallel(b, 4, 0, total, func(i int) error {
		return want(http.StatusOK, flat.Do(http.MethodGet, "/apis/coordination.k8s.io/v1/namespaces/"+leases[i].Namespace+"/leases/agent", ""))
	})
	time.Sleep(12 * time.Second)
	after := f.footprint()
	report("once every namespace has been used, with a watch open: %.0f more goroutines, and %.0f more bytes for each namespace",
		after.goroutines-before.goroutines, (after.liveKiB-before.liveKiB)*1024/float64(total))
}

// compareRequests runs among few projects. Among many, each of the rare garbage collections would fall on one side.
func compareRequests(f *fleet, flat, bob *harness.Client) {
	b, leases := f.b, flat.Get(allLeases).List().Items
	own := bob.InProject(leases[1].Annotations[scope.ProjectAnnotation])
	loads := append(everydayLoads(b, flat, "flat", "/apis/coordination.k8s.io/v1/namespaces/"+leases[0].Namespace+"/leases"),
		everydayLoads(b, own, "own", "/apis/coordination.k8s.io/v1/namespaces/default/leases")...)
	costs := cpuPerUnit(b, loads, f.Process)
	for i, l := range loads[:len(loads)/2] {
		inProject := costs[i+len(loads)/2]
		report("%-18s %v, and in a project %v: %.2f", l.name, costs[i], inProject, ratio(costs[i], inProject))
	}
	for _, lease := range leases[:2] {
		f.Admin.InProject(lease.Annotations[scope.ProjectAnnotation]).Delete("/apis/coordination.k8s.io/v1/namespaces/default/leases?fieldSelector=metadata.name!=agent")
	}
}
