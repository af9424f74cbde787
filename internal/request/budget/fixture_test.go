package budget

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const mebibyte = 1 << 20

// fixture is a server with two cores, on which something is always computing. Time passes only when every goroutine waits.
type fixture struct {
	*Book
	t          *testing.T
	own, group Limits
	// ctx ends, and every request with it, when the test does.
	ctx      context.Context
	requests sync.WaitGroup
}

func inBubble(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		f := &fixture{
			Book: NewBook(limits.Unlimited), t: t, ctx: ctx,
			own:   Limits{Turns: 1, Requests: 64, RequestBytes: 10 * mebibyte, Watches: 12, WatchBytes: 10 * mebibyte, WriteRate: mebibyte},
			group: Limits{Turns: 1, Requests: 128, RequestBytes: 20 * mebibyte, Watches: 24, WatchBytes: 20 * mebibyte, WriteRate: 2 * mebibyte},
		}
		f.cores, f.nothingRuns = 2, func() bool { return false }
		defer f.requests.Wait()
		defer cancel()
		test(t, f)
	})
}

type call struct {
	*Request
	ctx context.Context
}

// open returns a request of a tenant such as "acme/web", which has not started.
func (f *fixture) open(tenant string) call {
	organization, project, _ := strings.Cut(tenant, "/")
	r := f.Open(true)
	r.Charge(Payer{Own: Share{Name: scope.ForProject(project), Limits: f.own}, Group: Share{Name: scope.ForOrganization(organization), Limits: f.group}})
	return call{Request: r, ctx: f.ctx}
}

func (f *fixture) start(tenant string) call {
	c := f.open(tenant)
	require.NoError(f.t, c.Start(c.ctx))
	return c
}

func (c call) end() {
	c.Finish(false)
	c.Close()
}

// attempt is something that may have to wait.
type attempt chan error

func (f *fixture) try(do func() error) attempt {
	result := make(attempt, 1)
	f.requests.Go(func() { result <- do() })
	synctest.Wait()
	return result
}

func (f *fixture) tryToStart(tenant string) attempt {
	c := f.open(tenant)
	return f.try(func() error { return c.Start(c.ctx) })
}

func (a attempt) isWaiting() bool {
	synctest.Wait()
	return len(a) == 0
}
