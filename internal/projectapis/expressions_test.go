package projectapis

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPatternsInAnExpression(t *testing.T) {
	for expression, want := range map[string]struct {
		patterns []string
		err      error
	}{
		`self.matches('a') && matches(self, r"b")`:        {patterns: []string{"a", "b"}},
		`self.l.all(x, x.findAll('a', 2) != x.find('b'))`: {patterns: []string{"a", "b"}},
		`{'k': [self.?a.orValue('').matches('a')]}`:       {patterns: []string{"a"}},
		`self.matches == 'x.matches(y)'`:                  {},
		`self.matches(`:                                   {},
		`self.matches(self)`:                              {err: ErrComputedPattern},
		`self.matches(self) && self.matches('a')`:         {patterns: []string{"a"}, err: ErrComputedPattern},
		`.matches('a', self)`:                             {err: ErrComputedPattern},
		"self.find // a comment\n ('a' + 'b')":            {err: ErrComputedPattern},
	} {
		t.Run(expression, func(t *testing.T) {
			patterns, err := patternsIn(expression)
			assert.ElementsMatch(t, want.patterns, patterns)
			assert.ErrorIs(t, err, want.err)
		})
	}
}

func TestPastTheLimitOnlyLengthCounts(t *testing.T) {
	rules := Rules{Limit: 10}
	for _, want := range []int64{21, 22} {
		_, err := rules.AddExpression("self.matches('a{1000}')")
		require.NoError(t, err)
		assert.Equal(t, want, rules.Count)
	}
}
