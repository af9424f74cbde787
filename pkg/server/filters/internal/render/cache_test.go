package render

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCacheKeepsWhatFits(t *testing.T) {
	const size = 3000
	c := newCache(3 * (size + entryOverhead))
	key := func(i int) cacheKey { return cacheKey{path: fmt.Sprint(i)} }
	for _, i := range []int{0, 1, 2, 2, 2, 3} {
		c.add(key(i), &document{plain: make([]byte, size)})
	}
	assert.Nil(t, c.get(key(0), inputs{}), "the oldest goes")
	assert.NotNil(t, c.get(key(1), inputs{}), "replacing an entry takes no more room")
	assert.Nil(t, c.get(key(3), inputs{coreETag: "other"}), "an entry from other inputs is no hit")

	c.add(key(4), &document{plain: make([]byte, 10*size)})
	assert.Zero(t, c.documents.Len(), "one that cannot fit is not kept")
}
