//go:build faults

package faults_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
	// revokedWithin is the promise: no request that is sent later than this after a revocation succeeds.
	revokedWithin = 15 * time.Second
)

// grant lets a user read the project, through a binding there or at the platform.
type grant struct {
	user int
	in   scope.Scope
}

type revocation struct {
	grant
	at time.Time
	// isSettled is true, for each replica, once it has refused the user or has been caught letting them in.
	isSettled [2]atomic.Bool
}

// grant returns once it holds on both replicas.
func (c *cluster) grant() grant {
	g := grant{user: c.grants, in: []scope.Scope{scope.ForProject("a"), scope.ForPlatform()}[c.random.IntN(2)]}
	c.grants++
	binding := fmt.Sprintf("{metadata: {name: user-%d}, roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: User, name: user-%[1]d}]}", g.user)
	c.asOperator(g, http.MethodPost, bindings, binding, http.StatusCreated, http.StatusConflict)
	for _, r := range c.replicas {
		r.users[g.user].AwaitCode(http.StatusOK, configMaps)
	}
	return g
}

func (c *cluster) revoke(g grant) {
	c.asOperator(g, http.MethodDelete, fmt.Sprint(bindings, "/user-", g.user), "", http.StatusOK, http.StatusNotFound)
	c.noteRevoked(g)
}

func (c *cluster) noteRevoked(g grant) { c.revocation.Store(&revocation{grant: g, at: time.Now()}) }

// asOperator tries each replica in turn, until one gives a wanted answer.
func (c *cluster) asOperator(g grant, method, path, body string, wanted ...int) {
	attempt := 0
	harness.Until(c.t, method+" "+path, func() bool {
		ctx, cancel := context.WithTimeout(c.t.Context(), requestTimeout)
		defer cancel()
		attempt++
		return slices.Contains(wanted, c.replicas[attempt%len(c.replicas)].operator.In(g.in).DoContext(ctx, method, path, body).Code)
	})
}

func (c *cluster) tryRevokedGrant(ctx context.Context, replica int) {
	time.Sleep(100 * time.Millisecond)
	revoked := c.revocation.Load()
	if revoked == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	since := time.Since(revoked.at)
	switch code := c.replicas[replica].users[revoked.user].DoContext(ctx, http.MethodGet, configMaps+"/"+registers[0], "").Code; {
	case code == http.StatusOK && since > revokedWithin:
		c.lateSuccesses.add(fmt.Sprintf("replica %d, %.0f s after a grant in %s", replica, since.Seconds(), revoked.in))
		revoked.isSettled[replica].Store(true)
	case code == http.StatusForbidden:
		revoked.isSettled[replica].Store(true)
	}
}

func (c *cluster) awaitRevocations() {
	revoked := c.revocation.Load()
	harness.Until(c.t, "both replicas to refuse a revoked user", func() bool { return revoked.isSettled[0].Load() && revoked.isSettled[1].Load() })
}
