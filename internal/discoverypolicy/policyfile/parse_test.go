package policyfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const header = "apiVersion: discovery.miloapis.com/v1alpha1\nkind: DiscoveryContextPolicy\n"

// policyWith has its spec on line 4.
func policyWith(spec string) string { return header + "metadata: {name: p}\nspec: " + spec + "\n" }

// secondRule has a good rule on line 6, and the given one on line 7.
func secondRule(rule string) string {
	return policyWith("\n  rules:\n  - {resources: [secrets], contexts: [Project]}\n  - " + rule)
}

// named is a policy on one line, which is both JSON and YAML.
func named(name string) string {
	return fmt.Sprintf(`{"apiVersion": "discovery.miloapis.com/v1alpha1", "kind": "DiscoveryContextPolicy", "metadata": {"name": %q}, "spec": {"rules": []}}`, name)
}

func parse(content string) (names []string, err error) {
	policies, err := Parse(File{Path: "p.yaml", Content: []byte(content)})
	for _, policy := range policies {
		names = append(names, policy.Name)
	}
	return names, err
}

func TestParseFindsEveryPolicy(t *testing.T) {
	for name, test := range map[string]struct {
		content string
		want    []string
	}{
		"an empty file":                          {},
		"only comments":                          {content: "# Nothing yet.\n---\n"},
		"JSON":                                   {content: named("a"), want: []string{"a"}},
		"documents, with empty ones":             {content: "---\n" + named("a") + "\n---\n---\n" + named("b"), want: []string{"a", "b"}},
		"a List, as kubectl prints":              {content: "{apiVersion: v1, kind: List, items: [" + named("a") + ", " + named("b") + "]}", want: []string{"a", "b"}},
		"a list of the policies' own":            {content: "{kind: DiscoveryContextPolicyList, items: [" + named("a") + "]}", want: []string{"a"}},
		"JSON, as jq writes it":                  {content: named("a") + "\n" + named("b"), want: []string{"a", "b"}},
		"an emoji, as Python writes it":          {content: strings.Replace(named("a"), `"name"`, `"annotations": {"note": "\ud83d\ude00"}, "name"`, 1), want: []string{"a"}},
		"words that YAML 1.1 takes for booleans": {content: "%YAML 1.1\n---\n" + header + "metadata: {name: no, labels: {on: yes}}\nspec: {rules: []}", want: []string{"no"}},
		"lines that end in CR":                   {content: named("a") + "\r---\r" + named("b"), want: []string{"a", "b"}},
		"a curly quote in a value":               {content: header + "metadata: {name: p, annotations: {note: it’s fine}}\nspec: {rules: []}", want: []string{"p"}},
	} {
		t.Run(name, func(t *testing.T) {
			names, err := parse(test.content)
			require.NoError(t, err)
			assert.Equal(t, test.want, names)
		})
	}
}

func TestParseKeepsTheRules(t *testing.T) {
	policies, err := Parse(File{Content: []byte(secondRule(`{group: "*", resources: ["*"], contexts: [Platform, User]}`))})
	require.NoError(t, err)
	require.Len(t, policies, 1)
	assert.Equal(t, []v1alpha1.Rule{
		{Resources: []string{"secrets"}, Contexts: []scope.Type{scope.Project}},
		{Group: "*", Resources: []string{"*"}, Contexts: []scope.Type{scope.Platform, scope.User}},
	}, policies[0].Spec.Rules)
}

func TestParseNamesEachMistakeAndItsLine(t *testing.T) {
	tooMany := func(item string) string { return "[" + strings.Repeat(item+", ", maxItems) + item + "]" }
	for name, test := range map[string]struct{ content, want string }{
		"not an object":    {content: "- a", want: "p.yaml:1: a document must be an object"},
		"broken YAML":      {content: "a: [", want: "p.yaml: yaml:"},
		"another kind":     {content: "apiVersion: v1\nkind: ConfigMap", want: `p.yaml:2: kind: Unsupported value: "ConfigMap"`},
		"another version":  {content: strings.Replace(named("p"), "v1alpha1", "v1", 1), want: "p.yaml:1: apiVersion: Unsupported value"},
		"no name":          {content: named(""), want: "metadata.name: Required value"},
		"a bad name":       {content: named("My Policy"), want: "metadata.name: Invalid value"},
		"a repeated key":   {content: policyWith("{rules: [], rules: []}"), want: `"rules" already defined`},
		"no rules":         {content: policyWith("{}"), want: "p.yaml:4: spec.rules: Required value"},
		"too many rules":   {content: policyWith("{rules: " + tooMany("{resources: [a], contexts: [User]}") + "}"), want: "spec.rules: Too many"},
		"a word for rules": {content: policyWith("{rules: none}"), want: "p.yaml:4: spec.rules: found string, but a list belongs here"},
		"a misspelt selector, which would select every project": {
			content: policyWith("{rules: [], projectSelecter: {}}"), want: `p.yaml:4: unknown field "spec.projectSelecter"`,
		},
		"an unknown operator": {
			content: policyWith("{rules: [], projectSelector: {matchExpressions: [{key: a, operator: Near}]}}"), want: "operator: Invalid value",
		},
		"no resources":       {content: secondRule("{contexts: [User]}"), want: "p.yaml:7: spec.rules[1].resources: Required value"},
		"too many resources": {content: secondRule("{contexts: [User], resources: " + tooMany("a") + "}"), want: "resources: Too many"},
		"an empty resource":  {content: secondRule(`{resources: [a, ""], contexts: [User]}`), want: "p.yaml:7: spec.rules[1].resources[1]: Required value"},
		"a missing comma":    {content: secondRule("{resources: [a b], contexts: [User]}"), want: "resources[0]: Invalid value"},
		"a pasted dash":      {content: secondRule("{group: a–b, resources: [a], contexts: [User]}"), want: "group: Invalid value"},
		"no contexts":        {content: secondRule("{resources: [a], contexts: []}"), want: "p.yaml:7: spec.rules[1].contexts: Required value"},
		"a context in lower case": {
			content: secondRule("{resources: [a], contexts: [User, project]}"), want: `p.yaml:7: spec.rules[1].contexts[1]: Unsupported value: "project"`,
		},
		"a tab":            {content: policyWith("\n\trules: []"), want: "p.yaml:5: hint: this line is indented with a tab"},
		"a no-break space": {content: policyWith("\n  rules:\u00a0[]"), want: "p.yaml:5: hint: this line holds a no-break"},
		"curly quotes":     {content: secondRule("{resources: [“*”], contexts: [User]}"), want: "p.yaml:7: hint: this line holds a curly quote"},
		"a Markdown fence": {content: "```yaml\n" + named("p"), want: "p.yaml:1: hint: this line is a Markdown fence"},
	} {
		t.Run(name, func(t *testing.T) {
			names, err := parse(test.content)
			require.ErrorContains(t, err, test.want)
			assert.Empty(t, names)
		})
	}
}

func TestParseGoesOnAfterAMistake(t *testing.T) {
	names, err := parse(named("First") + "\n---\n" + named("good") + "\n---\n" + named("Last"))
	require.ErrorContains(t, err, `p.yaml:1: metadata.name: Invalid value: "First"`)
	require.ErrorContains(t, err, `p.yaml:5: metadata.name: Invalid value: "Last"`)
	assert.Equal(t, []string{"good"}, names)
}
