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
		turns := &turns{slots: newSemaphores(1)}
		waited := func(project string) time.Duration {
			start := time.Now()
			_, ok := turns.take(t.Context(), project)
			require.True(t, ok)
			return time.Since(start)
		}
		assert.Zero(t, waited("busy")+waited("busy")+waited("busy"), "alone, it is not limited")
		assert.Zero(t, waited("quiet"))
		assert.Zero(t, waited("busy"))
		assert.Equal(t, maxTurn, waited("busy"), "a slow request gives up its turn")
		assert.Zero(t, waited("quiet"))

		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		_, ok := turns.take(cancelled, "busy")
		assert.False(t, ok)

		time.Sleep(2 * contendedFor)
		synctest.Wait()
		assert.Empty(t, turns.slots.byKey, "nothing is kept for an idle project")
	})
}
