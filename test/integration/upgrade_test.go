package integration_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// TestUpgradingWithTwoReplicas follows the runbook, while clients write to whichever replica answers.
func TestUpgradingWithTwoReplicas(t *testing.T) {
	t.Parallel()
	etcd, keys := harness.StartEtcd(t, 1), t.TempDir()
	require.Zero(t, apiserver(t, "init-pki", keys).Code)
	var replicas []*harness.Server
	for range 2 {
		replica := harness.New(t, harness.FilterOn, etcd.Flag(), "--pki-dir", keys)
		replica.Program = harness.Release(t, 2)
		replica.Start()
		replicas = append(replicas, replica)
	}
	widgets, acme := defineWidgets(replicas[0]), replicas[0].Organization("acme", "alice")
	projects := []string{"a", "b", "c"}
	for _, project := range projects {
		acme.Project(project).Get(configMaps)
	}
	token := accountToken(acme.InProject("a"), "robot", "cluster-admin")

	type write struct{ project, path string }
	var acknowledged sync.Map // From a write to its response.
	var counts [2]atomic.Int64
	ctx, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for r, replica := range replicas {
		alice := replica.As("alice")
		writers.Go(func() {
			for i := 0; i < 5000 && ctx.Err() == nil; i++ {
				project, name := projects[i%len(projects)], fmt.Sprintf("r%d-%d", r, i)
				collection, body := secrets, named(name)
				if i%2 == 0 {
					collection, body = widgets, widget("name: "+name)
				}
				if response := alice.InProject(project).Do(http.MethodPost, collection, body); response.Code == http.StatusCreated {
					acknowledged.Store(write{project: project, path: collection + "/" + name}, response)
					counts[r].Add(1)
				}
				time.Sleep(50 * time.Millisecond)
			}
		})
	}
	bothTakeWrites := func() {
		for r := range counts {
			before := counts[r].Load()
			harness.Until(t, "writes", func() bool { return counts[r].Load() > before+12 })
		}
	}

	bothTakeWrites()
	for r, replica := range replicas {
		require.Zero(t, replica.Stop())
		replica.Program = ""
		replica.Start()
		bothTakeWrites()
		// Whichever leads, each replica can make a project that the other serves.
		for maker := range replicas {
			name := fmt.Sprintf("new-%d-%d", r, maker)
			replicas[maker].Organization(name, "bob").Project(name).Create(configMaps, named("x"))
			replicas[1-maker].As("bob").InProject(name).AwaitCode(http.StatusOK, configMaps+"/x")
		}
	}
	stop()
	writers.Wait()

	for _, replica := range replicas {
		replica.As(token).InProject("a").Get(configMaps)
		alice := replica.As("alice")
		for key, response := range acknowledged.Range {
			w := key.(write)
			assert.Equal(t, response.(harness.Response).Object().UID, alice.InProject(w.project).Get(w.path).Object().UID)
		}
		assert.Equal(t, []string{"x"}, replica.As("bob").InProject("new-0-0").Get(configMaps).Names())
	}
}
