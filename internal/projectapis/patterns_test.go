package projectapis

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
)

func (l *PatternLedger) store(organization types.UID, patterns Patterns) error {
	return l.Admit(organization, patterns, patterns)
}

func TestAnOrganizationPaysOnlyForPatternsThatAreNew(t *testing.T) {
	var ledger PatternLedger
	require.NoError(t, ledger.store("acme", Patterns{"a": maxNewPatterns}))
	require.ErrorContains(t, ledger.store("acme", Patterns{"a": 1, "b": 1}), "the organization has reached")
	require.NoError(t, ledger.store("acme", Patterns{"a": maxNewPatterns}))
	require.NoError(t, ledger.store("other", Patterns{"a": maxNewPatterns, "b": 1}))
	assert.NoError(t, ledger.store("acme", Patterns{"b": 1}))
}

func TestNoOrganizationsCanUseUpAnothersPatterns(t *testing.T) {
	var ledger PatternLedger
	for i := range 100 {
		for j := 0; ledger.store(types.UID(fmt.Sprint(i)), Patterns{fmt.Sprint(i, "-", j): 100}) == nil; j++ {
			require.Less(t, j, maxNewPatterns/100)
		}
	}
	assert.LessOrEqual(t, ledger.total, int64(sharedPatterns+100*assuredPatterns))
	assert.NoError(t, ledger.store("late", Patterns{"its own": assuredPatterns}))
}

func TestADryRunKeepsOnlyThePatternsUnderADefault(t *testing.T) {
	crd := crdWith(t, `{properties: {plain: {pattern: a}, own: {pattern: b, default: b},
  parent: {default: {}, properties: {list: {items: {anyOf: [{pattern: c}]}}}}}}`)
	_, patterns, err := Measure(crd, 100)
	require.NoError(t, err)
	assert.Equal(t, Patterns{"b": 1, "c": 1}, patterns.MatchedAtWrite(crd))

	var ledger PatternLedger
	require.NoError(t, ledger.Admit("acme", Patterns{"a": maxNewPatterns}, nil))
	require.Error(t, ledger.Admit("acme", Patterns{"a": maxNewPatterns + 1}, nil), "it is refused as the real write would be")
	assert.NoError(t, ledger.store("acme", Patterns{"b": maxNewPatterns}))
}
