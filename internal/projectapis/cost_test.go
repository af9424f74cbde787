package projectapis

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

func crdWith(t *testing.T, schema string) *apiextensionsv1.CustomResourceDefinition {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	require.NoError(t, yaml.UnmarshalStrict([]byte("spec: {versions: [{name: v1, schema: {openAPIV3Schema: "+schema+"}}]}"), crd))
	return crd
}

func TestMeasure(t *testing.T) {
	for name, test := range map[string]struct {
		schema   string
		rules    int64
		defaults Defaults
		steps    int64
	}{
		"a version alone":                             {schema: "{type: object}"},
		"a short rule":                                {schema: "{x-kubernetes-validations: [{rule: 'true'}]}", rules: 3},
		"a long rule, with a message":                 {schema: "{x-kubernetes-validations: [{rule: " + strings.Repeat("x", 201) + ", messageExpression: m}]}", rules: 6},
		"a rule in a map's values":                    {schema: "{additionalProperties: {x-kubernetes-validations: [{rule: 'true'}]}}", rules: 3},
		"two rules on one field":                      {schema: "{x-kubernetes-validations: [{rule: 'true'}, {rule: 'true'}]}", rules: 4},
		"twelve fields":                               {schema: "{properties: {a: {}, b: {}, c: {}, d: {}, e: {}, f: {}, g: {}, h: {}, i: {}, j: {items: {}}}}", rules: 1},
		"one pattern, twice":                          {schema: "{properties: {a: {pattern: '^a$'}, b: {pattern: '^a$'}}}", rules: 1, steps: 100},
		"a short pattern that is large when compiled": {schema: "{pattern: 'a{1000}'}", rules: 20, steps: 2000},
		"a large pattern, twice":                      {schema: "{properties: {a: {pattern: 'a{1000}'}, b: {pattern: 'a{1000}'}}}", rules: 22, steps: 2000},
		"a pattern in a rule":                         {schema: `{x-kubernetes-validations: [{rule: "self.matches('a{1000}')"}]}`, rules: 23, steps: 2000},
		"alternatives":                                {schema: "{anyOf: [{enum: [1, 2]}, {not: {}}]}", steps: 32},
		"a default":                                   {schema: "{properties: {key: {default: 12345}}}", defaults: Defaults{Once: 8}},
		"a default in a list's items":                 {schema: "{items: {properties: {key: {default: 12345}}}}", defaults: Defaults{PerItem: 8}},
		"a default that makes items": {
			schema:   "{properties: {l: {default: [{}, {}], items: {properties: {key: {default: 12345}}}}}}",
			defaults: Defaults{Once: 1 + 7 + 2*8, PerItem: 8},
		},
	} {
		t.Run(name, func(t *testing.T) {
			cost, _, err := Measure(crdWith(t, test.schema), 2000)
			require.NoError(t, err)
			assert.Equal(t, Cost{Bytes: cost.Bytes, Rules: rulesPerVersion + test.rules, Defaults: test.defaults, StepsPerByte: test.steps}, cost)
		})
	}
}

func TestNestedDefaultsDoNotOverflow(t *testing.T) {
	schema := "{default: 1}"
	for range 80 {
		schema = "{default: [{}, {}, {}, {}], items: {properties: {p: " + schema + "}}}"
	}
	cost, _, err := Measure(crdWith(t, schema), 2000)
	require.NoError(t, err)
	assert.EqualValues(t, huge, cost.Defaults.PerItem)
}
