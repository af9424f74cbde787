package transfer

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// addAll takes objects in YAML, one on each line.
func addAll(t *testing.T, to Sink, lines string) (err error) {
	for line := range strings.Lines(lines) {
		object := &unstructured.Unstructured{}
		require.NoError(t, yaml.Unmarshal([]byte(line), &object.Object))
		err = to.Add(Manifest{}.KindOf(object.GroupVersionKind()), object)
	}
	return err
}

func TestWhatAComparisonFinds(t *testing.T) {
	secret := func(metadata string) string { return "{apiVersion: v1, kind: Secret, metadata: {" + metadata + "}}\n" }
	ownedBy := func(uid string) string {
		return secret("name: x, uid: x, ownerReferences: [{apiVersion: v1, kind: Secret, name: owner, uid: " + uid + "}]")
	}
	creator := func(name string) string {
		return "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: 'tenantplane:owner'}, subjects: [{kind: User, name: " + name + "}]}"
	}
	for name, test := range map[string]struct{ source, target, difference string }{
		"new UIDs":                    {source: secret("name: owner, uid: old") + ownedBy("old"), target: secret("name: owner, uid: new") + ownedBy("new")},
		"a lost owner":                {source: secret("name: owner, uid: old") + ownedBy("old"), target: secret("name: owner, uid: new") + secret("name: x"), difference: `"x" differs`},
		"an owner that was left out":  {source: ownedBy("old"), target: secret("name: x")},
		"a deletion that waits":       {source: secret("name: x, deletionTimestamp: '2026-01-01T00:00:00Z'"), target: secret("name: x"), difference: "being deleted in the source"},
		"a creator who was removed":   {target: creator("bob"), difference: `User "bob" only in the target`},
		"a creator who did not cross": {source: creator("bob"), target: creator("caller"), difference: `User "bob" only in the source`},
		"the caller as the creator":   {target: creator("caller")},
	} {
		t.Run(name, func(t *testing.T) {
			web := scope.ForProject("web")
			source, target := newFingerprints(web, web), newFingerprints(web, web)
			require.NoError(t, addAll(t, source, test.source))
			require.NoError(t, addAll(t, target, test.target))
			var differences Report
			source.compareWith(target, "caller", &differences)
			if test.difference == "" {
				assert.Empty(t, differences.Lines())
			} else {
				assert.ErrorContains(t, differences.AsError(""), test.difference)
			}
		})
	}
}
