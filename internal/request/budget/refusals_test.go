package budget

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyRepeatedRefusalsWait(t *testing.T) {
	var group account
	now := time.Now()
	assert.Zero(t, group.nextRefusal(now))
	assert.Equal(t, refusalEvery, group.nextRefusal(now))
	for range 1000 {
		group.nextRefusal(now)
	}
	assert.Equal(t, maxRefusalWait, group.nextRefusal(now))
	assert.Zero(t, group.nextRefusal(now.Add(2*maxRefusalWait)))
}
