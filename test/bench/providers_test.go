package bench_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"github.com/tenantplane/tenantplane/pkg/multicluster"
	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	providers = "/apis/tenantplane.io/v1alpha1/providers"
	allLeases = "/apis/coordination.k8s.io/v1/leases"
)

var providerProjects = flag.Int("providers.projects", 10_000, "How many projects BenchmarkProviders enrolls.")

func enroll(project *harness.Client, provider string) error {
	enrollment := `{"apiVersion":"tenantplane.io/v1alpha1","kind":"Enrollment","metadata":{"name":"` + provider + `"}}`
	return want(http.StatusCreated, project.Do(http.MethodPost, "/apis/tenantplane.io/v1alpha1/enrollments", enrollment))
}

// addWithLease makes a project that holds one Lease.
func (f *fleet) addWithLease(i int) error {
	manifest := `{"apiVersion":"resourcemanager.miloapis.com/v1alpha1","kind":"Project","metadata":{"name":"` + fmt.Sprint("p", i) + `"}}`
	const lease = `{"metadata":{"name":"agent"},"spec":{"holderIdentity":"someone","renewTime":"2026-01-01T00:00:00.000000Z"}}`
	return errors.Join(
		want(http.StatusCreated, f.organizationOf(i).Do(http.MethodPost, harness.Projects, manifest)),
		want(http.StatusCreated, f.project(i).Do(http.MethodPost, "/apis/coordination.k8s.io/v1/namespaces/default/leases", lease)))
}

func (f *fleet) growEnrolled(from, to int) {
	for i := from; i < to; i++ {
		if i%projectsPerOrganization == 0 {
			f.Organization(fmt.Sprint("o", i/projectsPerOrganization), "alice")
		}
	}
	inParallel(f.b, 16, from, to, func(i int) error { return errors.Join(f.addWithLease(i), enroll(f.project(i), "heartbeats")) })
}

// example is examples/heartbeats, running.
type example struct {
	*harness.Process

	metrics *harness.Client
	started time.Time
}

func startExample(b *testing.B, as *harness.Client) example {
	address := fmt.Sprint("127.0.0.1:", harness.FreePort(b))
	command := exec.Command(harness.Binary(b, "examples/heartbeats"), "--kubeconfig", as.Kubeconfig(), "--metrics-bind-address", address)
	return example{metrics: harness.NewClient(b, &rest.Config{Host: "http://" + address}), started: time.Now(), Process: harness.Spawn(b, command)}
}

// awaitQueued returns how long after its start it had queued a request for each project. That comes after its caches are ready.
func (e example) awaitQueued(b *testing.B, projects int) time.Duration {
	added := regexp.MustCompile(`(?m)^workqueue_adds_total\S* (\d+)$`)
	err := wait.PollUntilContextTimeout(b.Context(), 20*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		response, err := e.metrics.Open(ctx, http.MethodGet, "/metrics", "")
		if err != nil {
			return false, nil // It does not listen yet.
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		count := 0
		if match := added.FindSubmatch(body); match != nil {
			count, _ = strconv.Atoi(string(match[1]))
		}
		return count >= projects, err
	})
	require.NoError(b, err, e.Logs())
	return time.Since(e.started).Round(time.Millisecond)
}

// startCacheForEach is what Milo's provider does, with 16 projects at a time.
func startCacheForEach(b *testing.B, platform *rest.Config, projects int) time.Duration {
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	start := time.Now()
	inParallel(b, 16, 0, projects, func(i int) error {
		config := multicluster.ConfigFor(platform, fmt.Sprint("p", i))
		config.QPS = -1
		project, err := cluster.New(config)
		if err != nil {
			return err
		}
		for _, kind := range []client.Object{&coordinationv1.Lease{}, &corev1.ConfigMap{}} {
			if _, err := project.GetCache().GetInformer(ctx, kind); err != nil {
				return err
			}
		}
		go func() { _ = project.Start(ctx) }() // It ends with this function.
		if !project.GetCache().WaitForCacheSync(ctx) {
			return ctx.Err()
		}
		return nil
	})
	return time.Since(start).Round(time.Millisecond)
}

// costsOfTen returns the server's CPU for a list, and for the start of a watch, by a provider of ten projects.
func (f *fleet) costsOfTen() []time.Duration {
	few := f.As("bob").In(scope.ForAllProjects())
	require.Len(f.b, few.Get(allLeases).Names(), 10)
	return cpuPerUnit(f.b, []load{
		{name: "list", units: 500, do: func(int) error { return want(http.StatusOK, few.Do(http.MethodGet, allLeases, "")) }},
		{name: "watch", units: 250, do: func(int) error {
			watch := few.Watch(allLeases)
			defer watch.Stop()
			for range 10 {
				watch.Next()
			}
			return nil
		}},
	}, f.Process)
}

// awaitIdle lets the controllers finish, and lets go of what has been decoded, so that two starts meet the same server.
func (f *fleet) awaitIdle() {
	harness.Until(f.b, "an idle server", func() bool { return f.idlePercent(6*time.Second) < 10 })
}

func (f *fleet) openWatches(resource string) float64 {
	return f.Admin.Metric("apiserver_longrunning_requests", `resource="`+resource+`"`)
}

func BenchmarkProviders(b *testing.B) {
	ctrl.SetLogger(logr.Discard())
	f, total := newFleet(b), *providerProjects
	home := f.Organization("vendor", "carol").Project("heartbeats")
	manifest, err := os.ReadFile(harness.Root("examples/heartbeats/provider.yaml"))
	require.NoError(b, err)
	f.Admin.Create(providers, string(manifest))
	f.Admin.Create(providers, `{apiVersion: tenantplane.io/v1alpha1, kind: Provider, metadata: {name: few},
spec: {subjects: [{kind: User, name: bob}], rules: [{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}]}}`)
	home.Create("/api/v1/namespaces/default/serviceaccounts", named("controller"))
	heartbeats := f.As(home.Create("/api/v1/namespaces/default/serviceaccounts/controller/token", "spec: {}").Field("status", "token"))

	f.growEnrolled(0, 10)
	inParallel(b, 1, 0, 10, func(i int) error { return enroll(f.project(i), "few") })
	amongTen := f.costsOfTen()
	f.growEnrolled(10, total/10)
	f.awaitIdle()
	first := startExample(b, heartbeats)
	shared := first.awaitQueued(b, total/10)
	first.Kill()
	f.awaitIdle()
	forEach := startCacheForEach(b, heartbeats.Config, total/10)
	report("%d projects: ready in %v, and with a cache for each in %v: %.1f times as fast", total/10, shared, forEach, ratio(forEach, shared))

	f.growEnrolled(total/10, total)
	amongAll := f.costsOfTen()
	report("a provider of 10 among %d projects, against among 10: list %v, %.2f; watch %v, %.2f",
		total, amongAll[0], ratio(amongAll[0], amongTen[0]), amongAll[1], ratio(amongAll[1], amongTen[1]))

	made := heartbeats.In(scope.ForAllProjects()).Watch("/api/v1/configmaps")
	leaseWatches, configMapWatches := f.openWatches("leases"), f.openWatches("configmaps")
	running := startExample(b, heartbeats)
	report("%d projects: ready in %v", total, running.awaitQueued(b, total))
	for range total {
		require.Equal(b, "ADDED agent", made.Next().String())
	}
	report("all reconciled in %v; %.0f goroutines, at most %d MiB resident; %.0f watch of Leases, %.0f of ConfigMaps",
		time.Since(running.started).Round(time.Second), running.metrics.Metric("go_goroutines"), peakResidentMiB(b, running.Process),
		f.openWatches("leases")-leaseWatches, f.openWatches("configmaps")-configMapWatches)

	f.Organization(fmt.Sprint("o", total/projectsPerOrganization), "alice")
	var took []time.Duration
	for i := total; i < total+20; i++ {
		require.NoError(b, f.addWithLease(i))
		start := time.Now()
		require.NoError(b, enroll(f.project(i), "heartbeats"))
		made.Next()
		took = append(took, time.Since(start))
	}
	report("from enrolling to being reconciled: a median of %v, and at most %v", median(took), slices.Max(took))
}
