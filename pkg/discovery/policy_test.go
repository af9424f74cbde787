package discovery_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	asYAML = `apiVersion: discovery.miloapis.com/v1alpha1
kind: DiscoveryContextPolicy
metadata:
  name: previews
spec:
  rules:
    - group: example.com
      resources: [widgets]
      contexts: [Platform]
`
	asJSON = `{"apiVersion": "discovery.miloapis.com/v1alpha1", "kind": "DiscoveryContextPolicy", "metadata": {"name": "previews"},
	"spec": {"rules": [{"group": "example.com", "resources": ["widgets"], "contexts": ["Platform"]}]}}`
)

func load(t *testing.T, files map[string]string) ([]discovery.Policy, error) {
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return discovery.Load(dir)
}

func TestFilesAreTakenAsPeopleSaveThem(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"plain":           {"p.yaml": asYAML},
		"BOM and CRLF":    {"p.yml": "\ufeff" + strings.ReplaceAll(asYAML, "\n", "\r\n")},
		"UTF-16":          {"p.yaml": "\xff\xfe" + strings.Join(strings.Split(asYAML, ""), "\x00") + "\x00"},
		"empty documents": {"p.YAML": "---\n# nothing\n---\n" + asYAML + "---\n", "empty.yaml": ""},
		"JSON with a BOM": {"p.json": "\ufeff" + asJSON},
		"a List":          {"p.json": `{"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}, "items": [` + asJSON + `]}`},
		"kubectl's output": {"p.yaml": strings.Replace(asYAML, "metadata:\n", "metadata:\n  creationTimestamp: 2026-01-02T03:04:05Z\n", 1) +
			"status: {observedGeneration: 1}\n"},
		"other files": {"p.yaml": asYAML, "kustomization.yaml": "resources: [p.yaml]", "README.md": "#", ".#p.yaml": "junk", "p.yaml~": "junk"},
	} {
		policies, err := load(t, files)
		require.NoError(t, err, name)
		require.Len(t, policies, 1, name)
		assert.Equal(t, []v1alpha1.Rule{{Group: "example.com", Resources: []string{"widgets"}, Contexts: []scope.Type{scope.Platform}}}, policies[0].Spec.Rules, name)
	}
}

func TestMistakesNameTheirPlace(t *testing.T) {
	changed := func(from, to string) string { return strings.Replace(asYAML, from, to, 1) }
	for content, want := range map[string]string{
		changed("[Platform]", "[Projects]"):                                         `p.yaml:9: spec.rules[0].contexts[0]: Unsupported value: "Projects": supported values: "Platform", "Organization", "Project", "User"`,
		changed("resources:", "resource:"):                                          `p.yaml:8: unknown field "spec.rules[0].resource"`,
		changed("resources:", "Resources:"):                                         `p.yaml:8: unknown field "spec.rules[0].Resources"`,
		changed("[widgets]", "widgets"):                                             `spec.rules.resources: found string, but a list belongs here`,
		changed("[Platform]", "[]"):                                                 `p.yaml:9: spec.rules[0].contexts: Required value`,
		changed("v1alpha1", "v1"):                                                   `p.yaml:1: apiVersion: Unsupported value`,
		changed("  name:", "\tname:"):                                               `p.yaml:4: hint: this line is indented with a tab`,
		changed("  name:", "\u00a0\u00a0name:"):                                     `p.yaml:4: hint: this line holds a no-break`,
		changed("example.com", "example.com\u00a0"):                                 `p.yaml:7: hint: this line holds a no-break`,
		changed("[widgets]", "[“*”]"):                                               `p.yaml:8: hint: this line holds a curly quote`,
		changed("[widgets]", "[widgets gadgets]"):                                   `p.yaml:8: spec.rules[0].resources[0]: Invalid value: "widgets gadgets"`,
		"```yaml\n" + asYAML + "```\n":                                              `p.yaml:1: hint: this line is a Markdown fence`,
		changed("Context", ""):                                                      `p.yaml:2: kind: Unsupported value: "DiscoveryPolicy"`,
		asYAML + "      contexts: [User]\n":                                         `line 10: mapping key "contexts" already defined at line 9`,
		asYAML + "---\n" + asYAML:                                                   `a policy named "previews" is already in`,
		asYAML + strings.Repeat("#\n", 1<<19):                                       `larger than the limit of 1048576 bytes`,
		asYAML + strings.Repeat("    - {resources: [a], contexts: [User]}\n", 1000): `must have at most 1000 items`,
		asYAML + "  projectSelector: {matchLabels: {beta: true}}\n":                 `found bool, but a string (quote it) belongs here`,
	} {
		_, err := load(t, map[string]string{"p.yaml": content})
		assert.ErrorContains(t, err, want)
	}
}
