package providers

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"sigs.k8s.io/yaml"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

func rulesFrom(t *testing.T, text string) (rules []tenantplane.ProviderRule) {
	require.NoError(t, yaml.UnmarshalStrict([]byte("["+text+"]"), &rules))
	return rules
}

const (
	everything  = `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}`
	getSecrets  = `{apiGroups: [""], resources: [secrets], verbs: [get]}`
	listSecrets = `{apiGroups: [""], resources: [secrets], verbs: [list]}`
	getRed      = `{apiGroups: [""], resources: [secrets], verbs: [get], selector: {matchLabels: {colour: red}}}`
	getLarge    = `{apiGroups: [""], resources: [secrets], verbs: [get], selector: {matchLabels: {size: large}}}`
	getKey      = `{apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: [key]}`
	getOther    = `{apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: [other]}`
	getInvalid  = `{apiGroups: [""], resources: [secrets], verbs: [get], selector: {matchExpressions: [{key: a, operator: Like}]}}`
)

func TestAProviderSeesWhatBothSidesAllow(t *testing.T) {
	asked := authorizer.AttributesRecord{Verb: "get", Resource: "secrets", Name: "key", ResourceRequest: true}
	for name, test := range map[string]struct {
		wanted, accepted string
		sight            []string
	}{
		"both allow all":                 {wanted: getSecrets, accepted: everything, sight: []string{""}},
		"the project has not accepted":   {wanted: everything, accepted: listSecrets},
		"the provider no longer asks":    {wanted: listSecrets, accepted: everything},
		"the provider has widened":       {wanted: getSecrets, accepted: getRed, sight: []string{"colour=red"}},
		"two selectors must both hold":   {wanted: getRed, accepted: getLarge, sight: []string{"colour=red,size=large"}},
		"one side's rules add up":        {wanted: getLarge + "," + getRed, accepted: everything, sight: []string{"colour=red", "size=large"}},
		"a whole rule makes others moot": {wanted: getRed + "," + getKey, accepted: everything, sight: []string{""}},
		"another name":                   {wanted: getOther, accepted: everything},
		"a selector that is invalid":     {wanted: getSecrets, accepted: getInvalid},
	} {
		var sight []string
		for _, selector := range sightOf(asked, rulesFrom(t, test.wanted), rulesFrom(t, test.accepted)) {
			sight = append(sight, selector.String())
		}
		assert.Equal(t, test.sight, sight, name)
	}
}

func TestWhatGoesBeyondWhatWasAccepted(t *testing.T) {
	for name, test := range map[string]struct{ wanted, accepted, more string }{
		"the same":             {wanted: getRed, accepted: getRed},
		"less":                 {wanted: getRed + "," + getKey, accepted: getSecrets},
		"spread over two":      {wanted: `{apiGroups: [""], resources: [secrets], verbs: [get, list]}`, accepted: getSecrets + "," + listSecrets},
		"another verb":         {wanted: getSecrets + "," + listSecrets, accepted: getSecrets, more: listSecrets},
		"a dropped selector":   {wanted: getSecrets, accepted: getRed, more: getSecrets},
		"a different selector": {wanted: getLarge, accepted: getRed, more: getLarge},
		"dropped names":        {wanted: getSecrets, accepted: getKey, more: getSecrets},
	} {
		assert.ElementsMatch(t, rulesFrom(t, test.more), beyond(rulesFrom(t, test.wanted), rulesFrom(t, test.accepted)), name)
	}
}

func TestWhatTwoRulesHaveInCommon(t *testing.T) {
	for _, test := range []struct{ a, b, both string }{
		{a: everything, b: getKey, both: getKey},
		{a: getKey, b: getSecrets, both: getKey},
		{a: getKey, b: getOther},
		{a: getSecrets, b: listSecrets},
	} {
		both, isAnything := inCommon(rulesFrom(t, test.a)[0], rulesFrom(t, test.b)[0])
		if assert.Equal(t, test.both != "", isAnything, test) && isAnything {
			assert.Equal(t, rulesFrom(t, test.both)[0].PolicyRule(), both)
		}
	}
}
