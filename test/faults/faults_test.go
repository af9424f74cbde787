//go:build faults

// Package faults_test breaks real processes, and checks that nothing acknowledged is lost. Run it with `make test-faults`.
package faults_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	configMaps = "/api/v1/namespaces/default/configmaps"
	// maxAttempts bounds every background loop, whatever the test does.
	maxAttempts = 20_000
)

func named(name string) string { return `{"metadata":{"name":"` + name + `"}}` }

// ledger records what the server has acknowledged.
type ledger struct {
	mu    sync.Mutex
	names []string
}

func (l *ledger) add(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.names = append(l.names, name)
}

func (l *ledger) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.names)
}

func (l *ledger) awaitMore(t *testing.T, more int) {
	target := len(l.all()) + more
	harness.Until(t, "more to be acknowledged", func() bool { return len(l.all()) >= target })
}

// inBackground repeats each step, in a goroutine of its own, until stop is called.
func inBackground(t *testing.T, steps ...func(ctx context.Context, i int)) (stop func()) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	var running sync.WaitGroup
	for _, step := range steps {
		running.Go(func() {
			for i := 0; i < maxAttempts && ctx.Err() == nil; i++ {
				step(ctx, i)
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func writer(c *harness.Client, prefix string, written *ledger) func(context.Context, int) {
	return func(ctx context.Context, i int) {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		if name := fmt.Sprint(prefix, i); c.DoContext(ctx, http.MethodPost, configMaps, named(name)).Code == http.StatusCreated {
			written.add(name)
		}
	}
}

func TestKillDuringWritesCreationsAndDeletions(t *testing.T) {
	s := harness.Start(t, harness.FilterOn)
	acme := s.Organization("acme", "alice")
	steady := acme.Project("steady")
	s.CRD("hidden.example.com", "Widget", "Cluster", "Platform")
	s.CRD("shown.example.com", "Widget", "Cluster", "Project")
	aggregated := steady.With("Accept", discovery.AcceptV2)
	rightDiscovery := aggregated.AwaitBody("/apis", "shown.example.com").Body

	var written, created, deleted ledger
	stop := inBackground(t, writer(steady, "w", &written),
		func(ctx context.Context, i int) {
			if name := fmt.Sprint("kept-", i); acme.DoContext(ctx, http.MethodPost, harness.Projects, harness.Manifest("Project", name)).Code == http.StatusCreated {
				created.add(name)
				time.Sleep(50 * time.Millisecond)
			}
		},
		func(ctx context.Context, i int) {
			name := fmt.Sprint("doomed-", i)
			if acme.DoContext(ctx, http.MethodPost, harness.Projects, harness.Manifest("Project", name)).Code == http.StatusCreated &&
				acme.InProject(name).DoContext(ctx, http.MethodPost, configMaps, named("x")).Code == http.StatusCreated &&
				acme.DoContext(ctx, http.MethodDelete, harness.Projects+"/"+name, "").Code == http.StatusOK {
				deleted.add(name)
			}
		},
		func(ctx context.Context, _ int) {
			if response := aggregated.DoContext(ctx, http.MethodGet, "/apis", ""); response.Code != 0 && response.Code != http.StatusServiceUnavailable {
				assert.Equal(t, rightDiscovery, response.Body)
			}
		})
	random := rand.New(rand.NewPCG(2026, 6))
	for range 8 {
		deleted.awaitMore(t, 2)
		written.awaitMore(t, 1+random.IntN(20))
		s.Kill()
		s.Start()
	}
	stop()

	assert.Subset(t, steady.Get(configMaps).Names(), written.all())
	for _, name := range created.all() {
		assert.Equal(t, []string{"default"}, acme.InProject(name).Get("/api/v1/namespaces").Names())
	}
	for _, name := range deleted.all() {
		acme.AwaitCode(http.StatusNotFound, harness.Projects+"/"+name)
	}
	for _, left := range s.Admin.In(scope.ForAllProjects()).Get("/api/v1/namespaces").List().Items {
		assert.NotContains(t, deleted.all(), left.Annotations[scope.ProjectAnnotation])
	}
	t.Logf("kept %d writes and %d projects, and finished %d deletions", len(written.all()), len(created.all()), len(deleted.all()))
}

func TestTwoReplicasOnThreeEtcdMembers(t *testing.T) {
	etcd, keys := harness.StartEtcd(t, 3), t.TempDir()
	leader := harness.Start(t, harness.FilterOn, etcd.Flag(), "--pki-dir", keys)
	follower := harness.Start(t, harness.FilterOn, etcd.Flag(), "--pki-dir", keys)
	leader.Organization("acme", "alice").Project("a").Get(configMaps)
	a, acme := follower.As("alice").InProject("a"), follower.As("alice").In(scope.ForOrganization("acme"))
	rightDiscovery := a.Get("/apis").Body

	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(a.Kube().CoreV1().RESTClient(), "configmaps", "default", fields.Everything()),
		ObjectType:    &corev1.ConfigMap{}, Handler: cache.ResourceEventHandlerFuncs{},
	})
	go informer.RunWithContext(t.Context())
	var written ledger
	stop := inBackground(t, writer(a, "f", &written), writer(leader.As("alice").InProject("a"), "l", &written), func(context.Context, int) {
		if response := a.Do(http.MethodGet, "/apis", ""); response.Code != http.StatusServiceUnavailable {
			assert.Equal(t, rightDiscovery, response.Body)
		}
	})
	written.awaitMore(t, 20)

	var alive []*harness.Process
	for i, member := range etcd.Members {
		status, err := etcd.Client.Status(t.Context(), etcd.Endpoints[i])
		require.NoError(t, err)
		if status.Leader == status.Header.MemberId && len(alive) == i {
			member.Kill()
		} else {
			alive = append(alive, member)
		}
	}
	require.Len(t, alive, 2)
	written.awaitMore(t, 20)

	if follower.Admin.Metric("tenantplane_controller_leader") == 1 {
		require.FailNow(t, "etcd's own failover moved the controllers' lease")
	}
	leader.Kill()
	acme.Project("after-failover").Get(configMaps)

	for _, member := range alive {
		member.Signal(syscall.SIGSTOP)
	}
	follower.Admin.AwaitBody("/metrics", "tenantplane_controller_leader 0")
	a.Want(http.StatusServiceUnavailable, http.MethodGet, "/apis", "")
	for _, member := range alive {
		member.Signal(syscall.SIGCONT)
	}
	written.awaitMore(t, 20)
	acme.Project("after-pause").Get(configMaps)
	stop()

	harness.Eventually(t, func(t *assert.CollectT) {
		stored := a.Get(configMaps).Names()
		assert.Subset(t, stored, written.all())
		assert.Len(t, store.ListKeys(), len(stored), "the informer converges")
	})
}

func TestEmbeddedEtcdFillsAndRecovers(t *testing.T) {
	s := harness.Start(t, "--embedded-etcd-quota=32Mi", "--max-write-bytes-per-second=2Mi", "--demo")
	a := s.Organization("acme", "alice").Project("a")
	big := func(name string, version int) string {
		return fmt.Sprintf(`{"metadata":{"name":%q},"data":{"k":"%d%s"}}`, name, version, strings.Repeat("x", 500_000))
	}
	fill := func(prefix string) {
		for i := range 200 {
			var response harness.Response
			harness.Until(t, "the organization's turn to write", func() bool {
				response = a.Do(http.MethodPost, configMaps, big(fmt.Sprint(prefix, i), 0))
				return response.Code != http.StatusTooManyRequests
			})
			if response.Code != http.StatusCreated {
				require.Equal(t, http.StatusInsufficientStorage, response.Code, response.Body)
				require.Contains(t, response.Body, "database is full")
				return
			}
		}
		require.FailNow(t, "the database never filled")
	}
	awaitRoom := func(name string) {
		harness.Until(t, "room to write", func() bool { return a.Do(http.MethodPost, configMaps, named(name)).Code == http.StatusCreated })
	}

	// History alone, three times the quota, is reclaimed with nobody's help.
	a.Create(configMaps, big("churn", 0))
	for version := 1; version < 200; version++ {
		harness.Eventually(t, func(t *assert.CollectT) {
			response := a.Do(http.MethodPut, configMaps+"/churn", big("churn", version))
			assert.Equal(t, http.StatusOK, response.Code, "%.300s", response.Body)
		})
	}
	assert.Contains(t, s.Logs(), "Reclaimed space")

	fill("first-")
	a.Get(configMaps + "/churn")
	a.Delete(configMaps)
	awaitRoom("after-deleting")

	fill("second-")
	stored := a.Get(configMaps).Names()
	s.Kill()
	s.Start()
	assert.Equal(t, stored, a.Get(configMaps).Names(), "a full server starts, and reads")
	require.Zero(t, s.Stop())
	s.Start("--embedded-etcd-quota=128Mi")
	a.Create(configMaps, big("after-raising", 0))
}

func TestAnIdleServerLogsNothing(t *testing.T) {
	s, backend := harness.StartWithExampleBackend(t, harness.FilterOn, "--demo")
	// Long enough for everything that upstream does once a minute.
	time.Sleep(10 * time.Second)
	settled := s.Logs()
	time.Sleep(70 * time.Second)
	assert.Empty(t, s.Errors())
	assert.Empty(t, backend.Errors())
	assert.LessOrEqual(t, strings.Count(strings.TrimPrefix(s.Logs(), settled), "\n"), 2, "upstream notes each minute's refresh of a backend")
}
