package providers

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

func TestWhichMistakesAreWarnedOf(t *testing.T) {
	listed := []resources.Listing{{GroupVersionResource: kinds.Secrets.WithVersion("v1")}}
	for spec, want := range map[string][]string{
		`rules: [{apiGroups: [""], resources: [secrets, "*"], verbs: [get, "*"]}]`:               nil,
		`rules: [{apiGroups: [""], resources: [secret], verbs: [get]}]`:                          {`spec.rules[0]: the server has no resource "secret" in the groups [""]`},
		`rules: [{apiGroups: [""], resources: [secrets], verbs: [read]}]`:                        {`spec.rules[0]: no request has the verb "read"`},
		`rules: [{apiGroups: [typo.io], resources: ["*"], verbs: [get]}]`:                        {`spec.rules[0]: the server has no resource "*" in the groups ["typo.io"]`},
		`{offers: [later.io], rules: [{apiGroups: [later.io], resources: ["*"], verbs: [get]}]}`: {`spec.offers: the platform has no CRD in the group "later.io" yet`},
	} {
		var parsed tenantplane.ProviderSpec
		require.NoError(t, yaml.UnmarshalStrict([]byte(spec), &parsed))
		assert.Equal(t, want, mistakesIn(parsed, listed), spec)
	}
}
