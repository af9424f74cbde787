package fairness

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAProjectWaitsOnlyWhileAnotherIsActive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := newTurns(1)
		var running []func()
		waited := func(project string) time.Duration {
			start := time.Now()
			done, ok := turns.take(t.Context(), project)
			require.True(t, ok)
			running = append(running, done)
			return time.Since(start)
		}
		assert.Zero(t, waited("busy")+waited("busy")+waited("busy"), "alone, it is not limited")
		assert.Zero(t, waited("quiet"))
		assert.Zero(t, waited("busy"))
		assert.Equal(t, shortestTurn, waited("busy"), "a slow request gives up its turn")
		assert.Equal(t, 2*shortestTurn, waited("busy"), "each one still running lengthens the turns")
		assert.Equal(t, 3*shortestTurn, waited("busy"))
		assert.Zero(t, waited("quiet"))

		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		_, ok := turns.take(cancelled, "busy")
		assert.False(t, ok)

		time.Sleep(2 * contendedFor)
		synctest.Wait()
		for _, done := range running {
			done()
		}
		assert.Empty(t, turns.slots.byKey, "nothing is kept for an idle project")
		assert.Empty(t, turns.overdue)
	})
}
