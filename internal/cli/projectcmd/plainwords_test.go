package projectcmd

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

func TestRulesInPlainWords(t *testing.T) {
	for rules, want := range map[string][]string{
		`[]`: {"nothing"},
		`[{apiGroups: [example.com], resources: [widgets, widgets/status], verbs: [patch]}, {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: [a, b]}]`: {
			"read Secrets named a or b", "read and change all widgets.example.com", "read and change the status of widgets.example.com",
		},
		`[{apiGroups: ["*"], resources: [secrets], verbs: [create, use], selector: {matchLabels: {a: b}}}]`: {
			"create and use Secrets labelled a=b", "create and use secrets in any group labelled a=b",
		},
		`[{apiGroups: [""], resources: ["*"], verbs: ["*"]}]`: {
			"read, create, change and delete all Secrets",
			"get tokens of the project's service accounts, and so do whatever those can, even after you disable it",
			"read, create, change and delete all objects of every kind in the core group",
		},
		`[{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [bind]}]`: {
			"give anybody any role in the project, which they keep even after you disable it", "bind all clusterroles.rbac.authorization.k8s.io",
		},
	} {
		var parsed []tenantplane.ProviderRule
		require.NoError(t, yaml.UnmarshalStrict([]byte(rules), &parsed))
		assert.Equal(t, "  - "+strings.Join(want, "\n  - "), strings.Join(inPlainWords(parsed), "\n"))
	}
}
