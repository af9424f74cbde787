package budget

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestWhoMayCompute(t *testing.T) {
	for name, test := range map[string]struct {
		// lately have come and gone, and computing hold a turn.
		lately, computing []string
		asker             string
		waits             bool
	}{
		"a tenant alone has no limit":              {computing: []string{"acme/a", "acme/a", "acme/a"}, asker: "acme/a"},
		"beside a stranger it has its concurrency": {lately: []string{"other/x"}, computing: []string{"acme/a"}, asker: "acme/a", waits: true},
		"another project buys it nothing":          {lately: []string{"other/x"}, computing: []string{"acme/a"}, asker: "acme/b", waits: true},
		"the stranger need not wait":               {computing: []string{"acme/a"}, asker: "other/x"},
		"beside a sibling it has its concurrency":  {lately: []string{"acme/b"}, computing: []string{"acme/a"}, asker: "acme/a", waits: true},
		"an organization alone has every core":     {computing: []string{"acme/a"}, asker: "acme/b"},
		"and no more":                              {computing: []string{"acme/a", "acme/b"}, asker: "acme/c", waits: true},
		"equals share the cores":                   {computing: []string{"acme/a", "other/x"}, asker: "third/y", waits: true},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fixture) {
				for _, tenant := range test.lately {
					f.start(tenant).end()
				}
				for _, tenant := range test.computing {
					f.start(tenant)
				}
				assert.Equal(t, test.waits, f.tryToStart(test.asker).isWaiting())
			})
		})
	}
}

// compute runs requests of one length, back to back, and returns the processor time that they get.
func (f *fixture) compute(tenant string, workers int, length time.Duration, until time.Time) *atomic.Int64 {
	var used atomic.Int64
	for range workers {
		f.requests.Go(func() {
			for time.Now().Before(until) {
				c := f.start(tenant)
				for range length / time.Millisecond {
					time.Sleep(time.Millisecond)
					if time.Now().Before(until) {
						used.Add(1)
					}
					c.Yield(c.ctx)
				}
				c.end()
			}
		})
	}
	return &used
}

func TestProcessorTimeIsSharedByOrganizationAndThenByProject(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		until := time.Now().Add(3 * time.Second)
		f.start("warm/up").end()
		heavy, light := f.compute("heavy/a", 8, 100*time.Millisecond, until), f.compute("light/a", 2, time.Millisecond, until)
		first, second := f.compute("many/a", 30, time.Millisecond, until), f.compute("many/b", 2, 20*time.Millisecond, until)
		f.requests.Wait()
		// Three organizations share two cores for 3,000 ms.
		for name, used := range map[string]int64{"heavy": heavy.Load(), "light": light.Load(), "many": first.Load() + second.Load()} {
			assert.InDelta(t, 2000, used, 200, name)
		}
		assert.InDelta(t, first.Load(), second.Load(), 100)
	})
}

func TestALightTenantDoesNotWaitForHeavyOnesToYield(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.start("acme/a")
		f.start("other/x")
		time.Sleep(100 * time.Millisecond)
		assert.False(t, f.tryToStart("quiet/q").isWaiting())
	})
}

func TestATurnIsGivenBack(t *testing.T) {
	for name, test := range map[string]struct {
		then  func(*fixture, call)
		after time.Duration
	}{
		"at the end":      {then: func(_ *fixture, c call) { c.end() }},
		"during a pause":  {then: func(_ *fixture, c call) { c.Pause(c.ctx) }},
		"for a backend":   {then: func(_ *fixture, c call) { c.Delegate(c.ctx) }},
		"soon, when idle": {then: func(f *fixture, _ call) { f.nothingRuns = func() bool { return true } }, after: watchdogEvery},
		"not while kept": {then: func(_ *fixture, c call) {
			time.AfterFunc(time.Second, c.Keep())
			c.end()
		}, after: time.Second},
		"in the end, while a stranger stays active": {then: func(f *fixture, _ call) {
			for at := time.Second; at < longestTurn; at += time.Second {
				time.AfterFunc(at, func() { f.start("other/x").end() })
			}
		}, after: longestTurn},
		"when heard from after a hang-up": {then: func(_ *fixture, c call) {
			require.NoError(t, c.Hold(c.ctx, 5*mebibyte))
			c.Finish(true)
			time.AfterFunc(time.Second, func() { c.Yield(c.ctx) })
		}, after: time.Second},
		"after a hang-up": {then: func(_ *fixture, c call) { c.Finish(true) }, after: abandonedFor},
		"to a new payer":  {then: func(f *fixture, c call) { c.Charge(f.open("other/x").payer) }},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fixture) {
				f.start("other/x").end()
				holder, start := f.start("acme/a"), time.Now()
				test.then(f, holder)
				f.start("acme/a")
				assert.Equal(t, test.after, time.Since(start))
			})
		})
	}
}

func TestRequestsInProgressAreLimited(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.own[Requests], f.group[Requests] = 2, 3
		var paused []call
		for _, tenant := range []string{"acme/a", "acme/a", "acme/b"} {
			paused = append(paused, f.start(tenant))
			paused[len(paused)-1].Pause(paused[len(paused)-1].ctx)
		}
		for tenant, refusal := range map[string]string{"acme/a": "Project a has reached its limit of 2 requests", "acme/b": "Organization acme has reached its limit of 3"} {
			c := f.open(tenant)
			ctx, cancel := context.WithTimeout(c.ctx, time.Second)
			err := c.Start(ctx)
			cancel()
			require.ErrorContains(t, err, refusal)
			assert.True(t, apierrors.IsTooManyRequests(err))
		}
		server := f.open("acme/a")
		server.payer.IsServer = true
		require.NoError(t, server.Start(server.ctx))
		server.end()

		next := f.tryToStart("acme/a")
		require.True(t, next.isWaiting())
		paused[0].end()
		require.NoError(t, <-next)
		time.Sleep(time.Second)
	})
}

func TestOnlySoManyRequestsWait(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.own[Requests], f.group[Requests] = 0, 0
		for _, tenant := range []string{"acme/a", "acme/b"} {
			for range maxStarting {
				f.tryToStart(tenant)
			}
			require.Error(t, <-f.tryToStart(tenant))
		}
		require.Error(t, <-f.tryToStart("acme/c"))
		assert.True(t, f.tryToStart("other/x").isWaiting())
	})
}

func TestTheBusiestGivesUpItsSeats(t *testing.T) {
	for name, test := range map[string]struct {
		seated []string
		asker  string
		want   []string
	}{
		"a whole organization":          {seated: []string{"acme/a", "acme/b", "other/x"}, asker: "third/y", want: []string{"acme/a", "acme/b"}},
		"not to an equal":               {seated: []string{"acme/a"}, asker: "other/x"},
		"not to itself":                 {seated: []string{"acme/a", "acme/a"}, asker: "acme/a"},
		"one project, for its sibling":  {seated: []string{"acme/a", "acme/a", "acme/b"}, asker: "acme/c", want: []string{"acme/a", "acme/a"}},
		"nobody, to a busier one's kin": {seated: []string{"acme/a", "acme/b", "other/x", "other/x"}, asker: "acme/c"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fixture) {
				var left []string
				for _, tenant := range test.seated {
					c := f.start(tenant)
					c.Sit(func() { left = append(left, tenant) })
					c.Pause(c.ctx)
				}
				assert.Equal(t, len(test.want) > 0, f.start(test.asker).ClaimSeat())
				assert.ElementsMatch(t, test.want, left)
			})
		})
	}
}

func TestNothingIsKeptForAnIdleTenant(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		for i := range 50 {
			c := f.start(fmt.Sprint("acme/p", i))
			require.NoError(t, errors.Join(c.OpenWatch(false), c.Hold(c.ctx, mebibyte), c.AwaitBuffers(c.ctx, mebibyte), c.Write(c.ctx, 1000, false)))
			c.end()
		}
		stillOpen := f.open("other/x")
		f.upkeep(time.Now().Add(2 * forgetAfter))
		assert.Equal(t, map[scope.Scope]*account{scope.ForOrganization("other"): stillOpen.own.group}, f.groups)
	})
}
