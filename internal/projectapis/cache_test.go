package projectapis

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestWhatTheCacheEvicts(t *testing.T) {
	// Each step is ORGANIZATION:KEY, with a + if it stays in use. The cache holds four.
	for name, test := range map[string]struct{ steps, kept string }{
		"what was used longest ago":              {steps: "a:1 a:2 a:3 a:4 a:1 a:5", kept: "1 3 4 5"},
		"the largest organization's":             {steps: "b:1 a:2 a:3 a:4 a:5 a:6 a:7", kept: "1 5 6 7"},
		"not what is in use":                     {steps: "a:1+ a:2 a:3 a:4 a:5", kept: "1 3 4 5"},
		"nothing, if many use a little each":     {steps: "a:1+ b:2+ c:3+ d:4+ e:5+", kept: "1 2 3 4 5"},
		"what is in use, if one holds over half": {steps: "b:1+ a:2+ a:3+ a:4+ a:5+", kept: "1 3 4 5"},
		"the same, if another shares it all":     {steps: "a:1+ b:1 a:2+ b:2 a:3+ b:3 a:4+ b:4 a:5+", kept: "2 3 4 5"},
	} {
		t.Run(name, func(t *testing.T) {
			c := NewCache(4)
			for step := range strings.FieldsSeq(test.steps) {
				step, staysInUse := strings.CutSuffix(step, "+")
				organization, key, _ := strings.Cut(step, ":")
				if e, _ := c.take(key, 1, organization); !staysInUse {
					c.release(e)
				}
			}
			assert.ElementsMatch(t, strings.Fields(test.kept), slices.Collect(maps.Keys(c.entries)))
		})
	}
}

func TestTheCacheBuildsOnceAndKeepsNoFailure(t *testing.T) {
	c, builds := NewCache(4), 0
	build := func() (int, error) {
		builds++
		if builds == 1 {
			return 0, assert.AnError
		}
		return builds, nil
	}
	_, err := Get(t.Context(), c, "key", Size{Kept: 1}, build)
	require.ErrorIs(t, err, assert.AnError)
	for range 2 {
		value, err := Get(t.Context(), c, "key", Size{Kept: 1}, build)
		require.NoError(t, err)
		assert.Equal(t, 2, value)
	}
}

func TestAWaiterNeverGetsTheBuildersFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, refuse := NewCache(4), make(chan error)
		go func() { _, _ = Get(t.Context(), c, "key", Size{Kept: 1}, func() (int, error) { return 0, <-refuse }) }()
		synctest.Wait()
		go func() {
			synctest.Wait()
			refuse <- assert.AnError
		}()
		value, err := Get(t.Context(), c, "key", Size{Kept: 1}, func() (int, error) { return 2, nil })
		require.NoError(t, err)
		assert.Equal(t, 2, value)
	})
}

func TestBuildingTakesMemoryFromItsOwnTenantAlone(t *testing.T) {
	const limit = 1 << 20
	synctest.Test(t, func(t *testing.T) {
		c, book := NewCache(4*limit), budget.NewBook(limits.Unlimited)
		requestIn := func(project string) context.Context {
			ctx, taken := request.Sources{}.Open(t.Context()), book.Open(true)
			request.From(ctx).Budget = taken
			share := budget.Share{Name: scope.ForProject(project), Limits: budget.Limits{budget.Turns: 4, budget.Requests: 4, budget.RequestBytes: limit}}
			taken.Charge(budget.Payer{Own: share, Group: share})
			t.Cleanup(taken.Close)
			return ctx
		}
		get := func(project string) error {
			_, err := Get(requestIn(project), c, "key", Size{Kept: limit, Building: limit}, func() (int, error) { return 1, nil })
			return err
		}
		require.NoError(t, request.Hold(requestIn("full"), limit))
		require.ErrorContains(t, get("full"), "max-inflight-bytes")

		waiting := make(chan error, 1)
		go func() { waiting <- get("full") }()
		synctest.Wait()
		require.NoError(t, get("other"))
		assert.Empty(t, waiting, "the other project did not wait for the full one")
		require.Error(t, <-waiting)
		assert.NoError(t, get("full"), "what is built already needs no room")
	})
}
