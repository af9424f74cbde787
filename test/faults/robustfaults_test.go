//go:build faults

package faults_test

import (
	"net/http"
	"strings"
	"syscall"

	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const faultsPerSeed = 4

// fault breaks something, revokes a grant meanwhile, and mends what it broke.
type fault struct {
	name  string
	cause func(*cluster)
}

// chooseFaults always includes a hang or a restore, which are the ones that can pass unnoticed.
func (c *cluster) chooseFaults() []fault {
	all := []fault{
		{name: "hang a member that carries a watch", cause: (*cluster).hangMember},
		{name: "restore a snapshot", cause: (*cluster).restore},
		{name: "drop connections", cause: (*cluster).dropConnections},
		{name: "kill a member", cause: (*cluster).killMember},
		{name: "kill a replica", cause: (*cluster).killReplica},
		{name: "compact behind a hung replica", cause: (*cluster).compact},
	}
	chosen := []fault{all[c.seed%2]}
	for len(chosen) < faultsPerSeed {
		chosen = append(chosen, all[c.random.IntN(len(all))])
	}
	c.random.Shuffle(len(chosen), func(i, j int) { chosen[i], chosen[j] = chosen[j], chosen[i] })
	return chosen
}

func (c *cluster) hangMember() {
	granted, member := c.grant(), c.etcd.Members[c.memberWithAWatch()]
	member.Signal(syscall.SIGSTOP)
	defer member.Signal(syscall.SIGCONT)
	c.revoke(granted)
	c.awaitRevocations()
}

// memberWithAWatch prefers a follower, whose silence starts no election.
func (c *cluster) memberWithAWatch() (chosen int) {
	for _, i := range c.random.Perm(len(c.etcd.Members)) {
		metrics := harness.NewClient(c.t, &rest.Config{Host: c.etcd.Endpoints[i]}).AwaitCode(http.StatusOK, "/metrics").Body
		if strings.Contains(metrics, "\netcd_debugging_mvcc_watcher_total 0\n") {
			continue
		}
		chosen = i
		if strings.Contains(metrics, "\netcd_server_is_leader 0\n") {
			break
		}
	}
	return chosen
}

// restore revokes a grant by losing it. One replica may sleep until etcd has passed the revision that it knew.
func (c *cluster) restore() {
	var snapshot string
	c.history.everyRegister(takeSnapshot, func() { snapshot = c.etcd.Snapshot() })
	granted := c.grant()
	c.awaitTraffic(10)
	order := c.random.Perm(len(c.replicas))
	sleeper, awake, sleeps := c.replicas[order[0]], c.replicas[order[1]], c.random.IntN(3) > 0
	if sleeps {
		sleeper.Signal(syscall.SIGSTOP)
		defer sleeper.Signal(syscall.SIGCONT)
	}
	reached := c.etcd.Revision()
	c.timeline.Add(1)
	c.history.everyRegister(restoreSnapshot, func() { c.etcd.Restore(snapshot) })
	c.timeline.Add(1)
	c.noteRevoked(granted)
	for sleeps && c.etcd.Revision() <= reached+20 {
		awake.awaitWrites(c.t, 5)
	}
}

func (c *cluster) dropConnections() {
	granted := c.grant()
	for round := range 3 {
		for _, link := range c.replicas[c.random.IntN(len(c.replicas))].links {
			link.Drop()
		}
		if round == 0 {
			c.revoke(granted)
		}
		c.awaitTraffic(1)
	}
}

func (c *cluster) killMember() {
	granted, member := c.grant(), c.random.IntN(len(c.etcd.Members))
	c.etcd.Members[member].Kill()
	c.revoke(granted)
	c.awaitTraffic(3)
	c.etcd.StartMember(member)
	harness.NewClient(c.t, &rest.Config{Host: c.etcd.Endpoints[member]}).AwaitCode(http.StatusOK, "/health")
}

func (c *cluster) killReplica() {
	granted, r := c.grant(), c.replicas[c.random.IntN(len(c.replicas))]
	r.Kill()
	c.revoke(granted)
	r.Start()
}

func (c *cluster) compact() {
	granted, order := c.grant(), c.random.Perm(len(c.replicas))
	sleeper, awake := c.replicas[order[0]], c.replicas[order[1]]
	sleeper.Signal(syscall.SIGSTOP)
	defer sleeper.Signal(syscall.SIGCONT)
	for _, link := range sleeper.links {
		link.Drop()
	}
	c.revoke(granted)
	awake.awaitWrites(c.t, 5)
	c.etcd.Compact()
}
