package connections

import (
	"fmt"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func open(t *Table, name string, by holder, requests int) (displaced string) {
	end, _ := net.Pipe()
	c := &connection{Conn: end, table: t, ends: ends{remote: name}}
	if closing := t.add(c); closing != nil {
		_ = closing.Close()
		displaced = closing.ends.remote
	}
	c.change(func() { c.holder, c.requests = by, requests })
	return displaced
}

func TestWhichConnectionMakesRoom(t *testing.T) {
	table := NewTable(2 * strangersShare)
	open(table, "the server's", holder{name: "server", isServer: true}, 0)
	open(table, "a quiet watch", holder{name: "quiet"}, 1)
	open(table, "idle", holder{name: "quiet"}, 0)
	for i := range 10 {
		open(table, fmt.Sprint("loud ", i), holder{name: "loud"}, 1)
	}
	for i := range 3 {
		require.Empty(t, open(table, fmt.Sprint("stranger ", i), holder{}, 0))
	}
	var displaced []string
	for i := range 5 {
		displaced = append(displaced, open(table, fmt.Sprint("new ", i), holder{name: fmt.Sprint(i)}, 1))
	}
	assert.Equal(t, []string{"stranger 0", "stranger 1", "idle", "loud 9", "loud 8"}, displaced)

	for _, c := range table.byEnds {
		require.NoError(t, c.Close())
	}
	assert.Empty(t, table.busy)
	assert.Zero(t, table.strangers.Len()+table.idle.Len())
}

func TestTheLimitLeavesFilesAndMemory(t *testing.T) {
	assert.Equal(t, 448, Limit(1024, 16<<30))
	assert.Equal(t, 4096, Limit(1<<20, 1<<30))
}

func TestStrangersShareOneBudgetForHeaders(t *testing.T) {
	table := NewTable(100)
	large, small := &connection{table: table}, &connection{table: table}
	assert.False(t, large.isOverBudget(unreadBudget))
	assert.True(t, large.isOverBudget(1))
	assert.False(t, small.isOverBudget(smallRequest))
	large.change(func() {})
	assert.False(t, small.isOverBudget(smallRequest))
}

func TestAnAddressThatKeepsFailingWaitsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, start := newSignIns(), time.Now()
		for range failuresAtOnce + 2*failuresPerSecond {
			require.NoError(t, s.awaitTurn(t.Context(), "failing"))
			s.noteFailure("failing")
		}
		assert.InDelta(t, 2, time.Since(start).Seconds(), 0.1)
		start = time.Now()
		require.NoError(t, s.awaitTurn(t.Context(), "another"))
		assert.Zero(t, time.Since(start))
	})
}
