package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTextStaysTextInASpreadsheet(t *testing.T) {
	for _, changed := range []string{"=1+1", "+1", "-a", "@sum", " =1", "007", "1e5", "1-2", "2026-01-31", "1.10", "true", "mar-1", "1-mar", "sept2", "3pm"} {
		assert.Equal(t, "'"+changed, TextCell(changed))
	}
	for _, kept := range []string{"", "web", "3m-corp", "market-1", "may", "pr-12", "e5"} {
		assert.Equal(t, kept, TextCell(kept))
	}
	var out strings.Builder
	require.NoError(t, Table{Header: []string{"a", "b"}, Rows: [][]string{{TextCell("x,\"y\"\n=1"), "2"}}}.PrintCSV(&out))
	assert.Equal(t, "a,b\n\"x,\"\"y\"\"\\n=1\",2\n", out.String())
}
