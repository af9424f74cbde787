//go:build faults

package faults_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

var (
	seeds     = flag.Int("seeds", 50, "How many seeds TestRobustness runs.")
	firstSeed = flag.Int("first-seed", 1, "The first of them.")
)

// TestRobustness records what clients of two replicas see while things break, and then checks it against models.
// A seed chooses the faults and the requests. Timing still varies, so a failure may take a few runs to repeat.
func TestRobustness(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, uint64(seed))
			stop := inBackground(t, c.clients()...)
			for _, fault := range c.chooseFaults() {
				c.awaitTraffic(5)
				t.Logf("%5.1f s: %s", time.Since(c.began).Seconds(), fault.name)
				fault.cause(c)
				c.awaitRevocations()
			}
			c.awaitTraffic(5)
			stop()

			c.history.checkLinearizable(t)
			c.checkWatches()
			assert.Empty(t, c.lateSuccesses.all(), "requests that succeeded long after their grant was revoked")
		})
	}
}

// cluster is three members of etcd, and two replicas that reach each through a link of their own.
type cluster struct {
	t        *testing.T
	seed     uint64
	random   *rand.Rand // Only for the test's own goroutine.
	began    time.Time
	etcd     *harness.Etcd
	replicas [2]*replica

	history history
	// timeline goes up as a restore begins and as it ends. Revisions mean something only within one.
	timeline atomic.Int64
	// revocation is the one being checked.
	revocation    atomic.Pointer[revocation]
	grants        int
	lateSuccesses ledger
}

type replica struct {
	*harness.Server
	links []*harness.Link
	// owner and operator are fixed, so that any goroutine may use them while the server restarts.
	owner, operator *harness.Client
	users           []*harness.Client
	written         atomic.Int64
	watcher         watcher
}

func startCluster(t *testing.T, seed uint64) *cluster {
	c, keys := &cluster{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), etcd: harness.StartEtcd(t, 3)}, t.TempDir()
	for i := range c.replicas {
		r := &replica{}
		var endpoints []string
		for _, member := range c.etcd.Endpoints {
			link := harness.StartLink(t, strings.TrimPrefix(member, "http://"))
			r.links, endpoints = append(r.links, link), append(endpoints, "http://"+link.Address)
		}
		r.Server = harness.Start(t, "--etcd-servers="+strings.Join(endpoints, ","), "--pki-dir", keys)
		r.owner, r.operator = r.As("alice").InProject("a"), r.Admin
		for user := range faultsPerSeed {
			r.users = append(r.users, r.As(fmt.Sprint("user-", user)).InProject("a"))
		}
		c.replicas[i] = r
	}
	project := c.replicas[0].Organization("acme", "alice").Project("a")
	for _, key := range registers {
		project.Create(configMaps, holding(key, ""))
	}
	c.replicas[1].owner.AwaitCode(http.StatusOK, configMaps)
	c.began = time.Now()
	return c
}

// clients returns the steps that run in the background.
func (c *cluster) clients() (steps []func(context.Context, int)) {
	for number, r := range c.replicas {
		for id := 2 * number; id < 2*number+2; id++ {
			random := rand.New(rand.NewPCG(c.seed, uint64(1+id)))
			steps = append(steps, func(ctx context.Context, i int) { c.readOrWrite(ctx, r, id, i, random) })
		}
		steps = append(steps,
			func(ctx context.Context, _ int) { r.watcher.follow(ctx, r.owner, &c.timeline) },
			func(ctx context.Context, _ int) { c.tryRevokedGrant(ctx, number) })
	}
	return steps
}

// awaitTraffic waits until each replica has acknowledged more writes.
func (c *cluster) awaitTraffic(writes int64) {
	for _, r := range c.replicas {
		r.awaitWrites(c.t, writes)
	}
}

func (r *replica) awaitWrites(t *testing.T, writes int64) {
	target := r.written.Load() + writes
	harness.Until(t, "a replica to take writes", func() bool { return r.written.Load() >= target })
}
