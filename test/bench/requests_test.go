package bench_test

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

var leaseProfile = flag.String("leases.profile", "", "A file for a CPU profile of this build while it renews Leases.")

// contender is a server and whatever else must run for it, with some load.
type contender struct {
	name      string
	processes []*harness.Process
	do        work
	// finish, if set, waits for what the work has left the server to do.
	finish func()
}

// compare lets the contenders take turns, and returns each one's CPU and wall time for a unit.
func compare(b *testing.B, workers, units int, contenders ...contender) (cpu, wall []time.Duration) {
	const rounds = 10
	cpu, wall = make([]time.Duration, len(contenders)), make([]time.Duration, len(contenders))
	for _, c := range contenders {
		inParallel(b, workers, 0, units/rounds, c.do)
	}
	for range rounds {
		for i, c := range contenders {
			before, start := cpuOf(b, c.processes...), time.Now()
			inParallel(b, workers, 0, units/rounds, c.do)
			if c.finish != nil {
				c.finish()
			}
			cpu[i] += (cpuOf(b, c.processes...) - before) / time.Duration(units)
			wall[i] += time.Since(start) / time.Duration(units)
		}
	}
	return cpu, wall
}

// renewals creates a Lease for each client, and returns work that renews one as client-go's leader election does.
func renewals(b *testing.B, clients []*harness.Client) work {
	type holder struct {
		client coordinationclient.LeaseInterface
		lease  *coordinationv1.Lease
	}
	idle := make(chan holder, len(clients))
	for i, c := range clients {
		config := rest.CopyConfig(c.Config)
		config.ContentType = runtime.ContentTypeProtobuf
		client := kubernetes.NewForConfigOrDie(config).CoordinationV1().Leases(metav1.NamespaceDefault)
		lease, err := client.Create(b.Context(), &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("leader-", i)},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("someone"), LeaseDurationSeconds: new(int32(15))},
		}, metav1.CreateOptions{})
		require.NoError(b, err)
		idle <- holder{client: client, lease: lease}
	}
	return func(int) (err error) {
		h := <-idle
		h.lease.Spec.RenewTime = new(metav1.NowMicro())
		h.lease, err = h.client.Update(b.Context(), h.lease, metav1.UpdateOptions{})
		idle <- h
		return err
	}
}

// BenchmarkLeases has 32 clients renew a Lease each: here in a project each, and at kube-apiserver in one namespace.
func BenchmarkLeases(b *testing.B) {
	const clients, units = 32, 10_000
	inProjects := func(name string, f *fleet) contender {
		f.grow(0, clients)
		var owners []*harness.Client
		for i := range clients {
			owners = append(owners, f.project(i))
		}
		return contender{name: name, processes: []*harness.Process{f.Process}, do: renewals(b, owners)}
	}
	etcd := harness.StartEtcd(b, 1)
	kube, ours := harness.StartKubeAPIServerOn(b, etcd), newFleet(b)
	kube.Admin.AwaitCode(http.StatusOK, "/api/v1/namespaces/default")
	kube.Admin.Create("/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings",
		"{metadata: {name: alice}, roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: User, name: alice}]}")
	kube.As("alice").AwaitCode(http.StatusOK, configMaps)
	contenders := []contender{
		{name: "kube-apiserver", processes: append(etcd.Members, kube.Process), do: renewals(b, slices.Repeat([]*harness.Client{kube.As("alice")}, clients))},
		inProjects("this build", ours),
	}
	if *againstProgram != "" {
		contenders = append(contenders, inProjects("the other build", newFleetOf(b, *againstProgram)))
	}
	cpu, wall := compare(b, clients, units, contenders...)
	for i, c := range contenders {
		report("%-14s %v CPU, %.2f of kube-apiserver's; %.0f a second", c.name, cpu[i], ratio(cpu[i], cpu[0]), ratio(time.Second, wall[i]))
	}
	if *leaseProfile != "" {
		profile := make(chan harness.Response)
		go func() { profile <- ours.Admin.Do(http.MethodGet, "/debug/pprof/profile?seconds=10", "") }()
		inParallel(b, clients, 0, units, contenders[1].do)
		require.NoError(b, os.WriteFile(*leaseProfile, []byte((<-profile).Body), 0o600))
	}
}

// everydayLoads are what storage answers most.
func (f *fleet) everydayLoads() []load {
	f.defineThings()
	f.grow(0, 3)
	c, many, watched := f.project(0), f.project(1), f.project(2)
	for i := range 100 {
		many.Create(configMaps, fmt.Sprintf(`{"metadata":{"name":"o%d"},"data":{"key":"value"}}`, i))
		many.Create(things, thing(fmt.Sprint("o", i), `{"size":3,"image":"example.com/app:1","ports":[{"name":"http","port":80}]}`))
	}
	read := func(c *harness.Client, path string) work {
		return func(int) error { return want(http.StatusOK, c.Do(http.MethodGet, path, "")) }
	}
	watch := openInformer(watched)
	return []load{
		{name: "get", units: 5000, do: read(c, configMaps+"/x")},
		{name: "list of 1", units: 5000, do: read(c, configMaps)},
		{name: "list of 100", units: 2000, do: read(many, configMaps)},
		{name: "list of 100 custom resources", units: 1000, do: read(many, things)},
		{name: "opening a watch", units: 3000, do: func(int) error {
			openInformer(c).Stop()
			return nil
		}},
		{name: "write to event", units: 2000, do: func(int) error {
			defer watch.Next()
			return changeConfigMap(watched)
		}},
	}
}

var againstProgram = flag.String("against", "", "Another build of the server, for BenchmarkLeases and BenchmarkRequests to compare with.")

// BenchmarkRequests measures the CPU of everyday requests.
func BenchmarkRequests(b *testing.B) {
	fleets := []*fleet{newFleet(b)}
	if *againstProgram != "" {
		fleets = append(fleets, newFleetOf(b, *againstProgram))
	}
	var loads [][]load
	for _, f := range fleets {
		loads = append(loads, f.everydayLoads())
	}
	for i, l := range loads[0] {
		var contenders []contender
		for at, f := range fleets {
			contenders = append(contenders, contender{processes: []*harness.Process{f.Process}, do: loads[at][i].do})
		}
		cpu, _ := compare(b, 4, l.units, contenders...)
		report("%-28s %v CPU", l.name, cpu)
	}
}
