package server

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyASmallHeapWithMemoryToSpareGetsMoreRoomForGarbage(t *testing.T) {
	const mebibyte = 1 << 20
	for name, test := range map[string]struct {
		live, limit int64
		percent     int
	}{
		"a small heap":                {live: 64 * mebibyte, limit: 4096 * mebibyte, percent: 400},
		"with no limit":               {live: 64 * mebibyte, limit: math.MaxInt64, percent: 400},
		"in a small container":        {live: 64 * mebibyte, limit: 512 * mebibyte, percent: 100},
		"a large heap":                {live: 1024 * mebibyte, limit: 4096 * mebibyte, percent: 100},
		"before the first collection": {live: 0, limit: 4096 * mebibyte, percent: 500},
	} {
		assert.Equal(t, test.percent, garbagePercent(test.live, test.limit), name)
	}
}
