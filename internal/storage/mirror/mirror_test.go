package mirror

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

func TestSubscribersHearInTheOrderInWhichTheyCame(t *testing.T) {
	s := newScript(t, 1<<20)
	var heard []int
	var leave []func()
	for number := range 12 {
		leave = append(leave, s.Subscribe(func(keys.Location, Change) { heard = append(heard, number) }))
	}
	leave[3]()
	s.write(1, "configmaps/default/x")
	assert.Equal(t, []int{0, 1, 2, 4, 5, 6, 7, 8, 9, 10, 11}, heard)
}
