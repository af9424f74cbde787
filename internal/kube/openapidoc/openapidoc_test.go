package openapidoc

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const swagger = `{"swagger": "2.0", "paths": {
	"/shown": {"get": {"responses": {"200": {"schema": {"$ref": "#/definitions/Shown"}}}}},
	"/hidden": {"get": {"responses": {"200": {"schema": {"$ref": "#/definitions/Hidden"}}}}}
}, "definitions": {"Shown": {"properties": {"part": {"$ref": "#/definitions/Part"}}}, "Part": {}, "Hidden": {}}}`

func TestFilterKeepsOnlyWhatTheShownPathsReach(t *testing.T) {
	filtered, err := Filter([]byte(swagger), func(path string) bool { return path == "/shown" }, func(schema.GroupVersion) bool { return true })
	require.NoError(t, err)
	assert.NotContains(t, strings.ToLower(string(filtered)), "hidden")
	assert.Contains(t, string(filtered), `"Part"`)
	assert.NoError(t, CheckReferences(filtered))
}

func TestADanglingReferenceIsFound(t *testing.T) {
	assert.ErrorContains(t, CheckReferences([]byte(strings.Replace(swagger, `"Part": {}, `, "", 1))), "Part")
}
