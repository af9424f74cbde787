package budget

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestASiblingCannotUseUpAProjectsFirstWatches(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		opened := func(tenant string, isPlatforms bool) (count int) {
			for range 30 {
				c := f.open(tenant)
				c.payer.Own.Limits[Watches], c.payer.Group.Limits[Watches] = 20, 20
				if c.OpenWatch(isPlatforms) == nil {
					count++
				}
			}
			return count
		}
		assert.Equal(t, 20, opened("acme/busy", false))
		assert.Equal(t, assuredWatches, opened("acme/quiet", false))
		assert.Equal(t, 20, opened("acme/followed", true))
	})
}
