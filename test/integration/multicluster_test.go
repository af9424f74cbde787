package integration_test

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/source"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mccontroller "sigs.k8s.io/multicluster-runtime/pkg/controller"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mcruntime "sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/tenantplane/tenantplane/pkg/multicluster"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestTheExampleServesOnlyItsProvidersProjects(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, enforcementOn)
	home, acme := s.Organization("vendor", "carol").Project("heartbeats"), s.Organization("acme", "alice")
	s.Admin.Create(providers, readFile(t, harness.Root("examples/heartbeats/provider.yaml")))
	kubeconfig := plugin{t: t, kubeconfig: home.Kubeconfig()}.run("kubeconfig --provider heartbeats")
	for _, name := range []string{"a", "b", "c"} {
		acme.Project(name).Create(leases, `{metadata: {name: agent}, spec: {holderIdentity: in-`+name+`, renewTime: "2026-01-01T00:00:00.000000Z"}}`)
	}
	a, b, alice := acme.InProject("a"), acme.InProject("b"), plugin{t: t, kubeconfig: acme.Kubeconfig()}
	alice.run("enable heartbeats --yes --project a")
	harness.Spawn(t, exec.Command(harness.Binary(t, "examples/heartbeats"), "--kubeconfig", harness.WriteFile(t, "kubeconfig", kubeconfig)))
	a.AwaitBody(configMaps+"/agent", `"holder":"in-a"`)
	alice.run("enable heartbeats --yes --project b")
	b.AwaitBody(configMaps+"/agent", `"holder":"in-b"`)

	a.Delete(configMaps + "/agent")
	a.AwaitBody(configMaps+"/agent", `"holder":"in-a"`) // Only Owns can tell it.
	b.Patch(leases+"/agent", "spec: {holderIdentity: another}")
	assert.Contains(t, b.AwaitBody("/api/v1/events", "another now holds it").Body, `"reportingComponent":"heartbeats"`)
	assert.Empty(t, a.Get("/api/v1/events").Names())
	assert.Empty(t, acme.InProject("c").Get(configMaps).Names())
}

// everyProject is a source that is no kind: it keeps asking for one object in each project.
type everyProject struct{}

func (everyProject) ForCluster(name mcruntime.ClusterName, _ cluster.Cluster) (source.TypedSource[mcreconcile.Request], bool, error) {
	return source.TypedFunc[mcreconcile.Request](func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[mcreconcile.Request]) error {
		go wait.UntilWithContext(ctx, func(context.Context) {
			queue.Add(mcreconcile.Request{ClusterName: name, Request: ctrl.Request{NamespacedName: client.ObjectKey{Name: "tick"}}})
		}, 10*time.Millisecond)
		return nil
	}), true, nil
}

// reconciled counts requests, as PROJECT/NAME.
type reconciled struct {
	mu     sync.Mutex
	counts map[string]int
}

func (r *reconciled) Reconcile(_ context.Context, req mcreconcile.Request) (ctrl.Result, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[string(req.ClusterName)+"/"+req.Name]++
	return ctrl.Result{}, nil
}

func (r *reconciled) count(request string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counts[request]
}

func TestAProvidersClusterHoldsOnlyItsProjectsObjects(t *testing.T) {
	t.Parallel()
	ctrl.SetLogger(klog.Background())
	options := ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}}
	for name, newManager := range map[string]func(*rest.Config) (mcmanager.Manager, error){
		"our manager": func(platform *rest.Config) (mcmanager.Manager, error) {
			return multicluster.NewManager(platform, multicluster.Options{}, options)
		},
		"the library's manager": func(platform *rest.Config) (mcmanager.Manager, error) {
			provider, err := multicluster.New(platform, multicluster.Options{})
			require.NoError(t, err)
			return mcmanager.New(platform, provider, options)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, ctx := harness.Start(t), t.Context()
			certs, acme := startCerts(s, `rules: [{apiGroups: [""], resources: [configmaps, secrets, events], verbs: ["*"]}]`), s.Organization("acme", "alice")
			for _, name := range []string{"a", "b"} {
				acme.Project(name).Create(enrollments, enrollInCerts)
				acme.InProject(name).Create(configMaps, "{metadata: {name: same}, data: {of: "+name+", tier: gold}}")
				acme.InProject(name).Create(configMaps, named("only-"+name))
			}
			manager, err := newManager(certs.Config)
			require.NoError(t, err)
			require.NoError(t, manager.GetFieldIndexer().IndexField(ctx, &corev1.ConfigMap{}, "tier", func(object client.Object) []string {
				return []string{object.(*corev1.ConfigMap).Data["tier"]}
			}))
			filtered, ticking := &reconciled{counts: map[string]int{}}, &reconciled{counts: map[string]int{}}
			onlyB := mcbuilder.WithClusterFilter(func(name mcruntime.ClusterName, _ cluster.Cluster) bool { return name == "b" })
			require.NoError(t, mcbuilder.ControllerManagedBy(manager).For(&corev1.ConfigMap{}, onlyB).WithOptions(mccontroller.Options{SkipNameValidation: new(true)}).Complete(filtered))
			ticker, err := mccontroller.New("ticker", manager, mccontroller.Options{Reconciler: ticking, SkipNameValidation: new(true)})
			require.NoError(t, err)
			require.NoError(t, ticker.MultiClusterWatch(everyProject{}))
			stopped := make(chan error)
			go func() { stopped <- manager.Start(ctx) }()
			t.Cleanup(func() { assert.NoError(t, <-stopped) })

			harness.Until(t, "both controllers", func() bool {
				return filtered.count("b/only-b") > 0 && ticking.count("a/tick") > 3 && ticking.count("b/tick") > 3
			})
			acme.InProject("a").Create(configMaps, named("later"))
			acme.InProject("b").Create(configMaps, named("later"))
			harness.Until(t, "the later object", func() bool { return filtered.count("b/later") > 0 })
			assert.Zero(t, filtered.count("a/later")+filtered.count("a/same")+filtered.count("b/only-a"))

			a, err := manager.GetCluster(ctx, "a")
			require.NoError(t, err)
			var one corev1.ConfigMap
			require.NoError(t, a.GetClient().Get(ctx, client.ObjectKey{Namespace: "default", Name: "same"}, &one))
			assert.Equal(t, "a", one.Data["of"])
			for _, key := range []client.ObjectKey{{Namespace: "default", Name: "only-b"}, {Namespace: "default", Name: "b|same"}, {Name: "default/b|same"}} {
				require.Error(t, a.GetClient().Get(ctx, key, &corev1.ConfigMap{}), key)
			}
			for want, narrowing := range map[string][]client.ListOption{
				"later only-a same": {client.InNamespace("default")}, "same": {client.MatchingFields{"tier": "gold"}}, "": {client.InNamespace("other")},
			} {
				var list corev1.ConfigMapList
				require.NoError(t, a.GetClient().List(ctx, &list, narrowing...))
				var names []string
				for _, item := range list.Items {
					names = append(names, item.Name)
				}
				assert.Equal(t, want, strings.Join(slices.Sorted(slices.Values(names)), " "))
			}
			one.Data["of"] = "changed"
			require.NoError(t, a.GetClient().Update(ctx, &one))
			assert.Equal(t, "b", acme.InProject("b").Get(configMaps+"/same").Field("data", "of"))

			for range 2 {
				a.GetEventRecorderFor("test").Event(&one, corev1.EventTypeNormal, "Seen", "twice") //nolint:staticcheck // Most operators still use it.
			}
			acme.InProject("a").AwaitBody("/api/v1/events", `"count":2`)

			acme.InProject("a").Delete(enrollment)
			harness.Until(t, "the project to go", func() bool {
				_, err := manager.GetCluster(ctx, "a")
				return errors.Is(err, mcruntime.ErrClusterNotFound)
			})
		})
	}
}
