package topcmd

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/request/budget"
)

func TestAUsersNameStaysInItsCell(t *testing.T) {
	var top budget.Top
	require.NoError(t, json.Unmarshal([]byte(`{"tenants": [{"kind": "User", "name": "a\tb\n\u001b[2J"}]}`), &top))
	var out strings.Builder
	require.NoError(t, tableOf(top).Print(&out))
	assert.Equal(t, 2, strings.Count(out.String(), "\n"))
	assert.Contains(t, out.String(), `a\tb\n\x1b[2J`)
}
