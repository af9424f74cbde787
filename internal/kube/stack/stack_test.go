package stack_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/kube/stack"
)

func TestWorkAsideFailsAsIfItWereCalled(t *testing.T) {
	require.ErrorIs(t, stack.Aside(func() error { return assert.AnError }), assert.AnError)
	assert.PanicsWithValue(t, "in an encoder", func() { _ = stack.Aside(func() error { panic("in an encoder") }) })
}
