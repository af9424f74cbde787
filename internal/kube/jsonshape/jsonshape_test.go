package jsonshape

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDepthIsTheSameHoweverItIsMeasured(t *testing.T) {
	for text, depth := range map[string]int{`{}`: 1, `{"a": [[1], {"b": 2}]}`: 3, `{"a": "[[[{\"["}`: 1, `{"a": "\\", "b": [1]}`: 2} {
		var decoded any
		require.NoError(t, json.Unmarshal([]byte(text), &decoded))
		asYAML, err := OfYAML([]byte(text))
		require.NoError(t, err)
		assert.Equal(t, [3]int{depth, depth, depth}, [3]int{Of([]byte(text)).Depth, asYAML.Depth, DepthOf(decoded)}, text)
	}
}

func TestAnAliasCountsAsWhatItStandsFor(t *testing.T) {
	shape, err := OfYAML([]byte("a: &a [[1]]\nb: &b [*a]\nc: [*b]"))
	require.NoError(t, err)
	assert.Equal(t, 5, shape.Depth)
}
