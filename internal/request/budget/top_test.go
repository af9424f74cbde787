package budget

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestTopKeepsTheHeaviestOfACrowdAndForgets(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		for i := range 3 * maxRows {
			c := f.open(fmt.Sprint("crowd/p", i))
			c.CountSent(10)
			c.Close()
			if i%1000 == 0 {
				heavy := f.open("acme/heavy")
				heavy.CountSent(1000)
				heavy.Close()
				f.upkeep(time.Now())
				assert.Less(t, len(f.top[0].rows), maxRows)
			}
		}
		rows := f.Top().Tenants
		Rank(rows, Measures["sent"])
		require.LessOrEqual(t, len(rows), keptRows*len(Measures))
		assert.Equal(t, []Row{
			{Kind: scope.Organization, Name: "crowd", Tally: Tally{Requests: 6000, BytesSent: 60_000}},
			{Kind: scope.Organization, Name: "acme", Tally: Tally{Requests: 6, BytesSent: 6000}},
			{Kind: scope.Project, Name: "heavy", Organization: "acme", Tally: Tally{Requests: 6, BytesSent: 6000}},
		}, rows[:3])

		for range topMinutes {
			time.Sleep(time.Minute)
			f.upkeep(time.Now())
		}
		assert.Empty(t, f.Top().Tenants)
	})
}
