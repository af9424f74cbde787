package flat

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

func TestWhichTextsAPathLeadsTo(t *testing.T) {
	const object = `{spec: {ns: a, empty: "", number: 1, all: [b, c], refs: [{ns: d}, {}, [{ns: e}]], byName: {x: {ns: f}}, a.b/c: g}}`
	for text, want := range map[string]string{
		".spec.ns": "a", "spec.ns": "a", "{.spec.ns}": "a", " .spec.ns ": "a",
		".spec.all": "b c", ".spec.all[*]": "b c", ".spec.refs[*].ns": "d e", ".spec.refs[].ns": "d e", ".spec.refs.ns": "d e",
		".spec.byName.*.ns": "f", `.spec.a\.b/c`: "g",
		".spec": "", ".spec.empty": "", ".spec.number": "", ".spec.ns.deeper": "", ".status.ns": "",
	} {
		var document any
		require.NoError(t, yaml.Unmarshal([]byte(object), &document))
		parsed, err := parsePath(text)
		require.NoError(t, err, text)
		var found []string
		parsed.rename(document, func(value string) string {
			found = append(found, value)
			return value
		})
		assert.ElementsMatch(t, strings.Fields(want), found, text)
	}
}

func TestWhichDeclaredFieldsAreRefused(t *testing.T) {
	for _, test := range []struct{ group, paths, refusal string }{
		{group: "example.com", paths: `.spec.a .spec.b[*].c .metadata.annotations.example\.com/from`},
		{group: "", paths: ".data.namespace", refusal: "must name a custom resource"},
		{group: "example.com", refusal: "paths: Required"},
		{group: "example.com", paths: ".spec.a[0]", refusal: "every item"},
		{group: "example.com", paths: ".spec..a", refusal: "must be the path"},
		{group: "example.com", paths: `.spec.a[?(@.b=="c")]`, refusal: "must be the path"},
		{group: "example.com", paths: ".", refusal: "must be the path"},
		{group: "example.com", paths: ".metadata.namespace", refusal: "own fields"},
		{group: "example.com", paths: ".spec.a.b spec.*.b", refusal: "translated twice"},
		{group: "example.com", paths: strings.Repeat(".a ", maxPaths+1), refusal: "at most 100"},
	} {
		err := validateFields([]tenantplane.NamespaceFields{{Group: test.group, Resource: "widgets", Paths: strings.Fields(test.paths)}}).ToAggregate()
		if test.refusal == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, test.refusal, test.paths)
		}
	}
}

func TestWhichPathsASchemaHas(t *testing.T) {
	var of apiextensionsv1.JSONSchemaProps
	require.NoError(t, yaml.UnmarshalStrict([]byte(`properties: {ns: {type: string}, size: {type: integer}, free: {x-kubernetes-preserve-unknown-fields: true},
  refs: {items: {properties: {ns: {type: string}}}}, byName: {additionalProperties: {type: string}}}`), &of))
	for text, has := range map[string]bool{"ns": true, "refs.ns": true, "byName.*": true, "free.a.b": true, "size": false, "nss": false, "refs.nss": false} {
		assert.Equal(t, has, dotted(text)[0].mayBeTextIn(&of), text)
	}
}
