package providers

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

func TestWhichProvidersAreRefused(t *testing.T) {
	words := func(count int) string { return strings.Repeat("x,", count) + "y" }
	for spec, refusal := range map[string]string{
		"{home: vendor, subjects: [{kind: ServiceAccount, namespace: default, name: a}, {kind: Group, name: vendors}], rules: [" + getRed + "]}": "",
		"{projectSelector: {matchLabels: {tenantplane.io/plan: gold}}}":                                                                          "",
		"{projectSelector: {matchLabels: {plan: gold}}}":                                                                                         "a customer can set that label",
		"{projectSelector: {matchExpressions: [{key: plan, operator: Exists}]}}":                                                                 "a customer can set that label",
		"{subjects: [{kind: ServiceAccount, namespace: default, name: a}]}":                                                                      "needs spec.home",
		"{home: vendor, subjects: [{kind: ServiceAccount, name: a}]}":                                                                            "its namespace",
		"{subjects: [{kind: Group, name: 'system:authenticated'}]}":                                                                              "Kubernetes' own groups",
		"{subjects: [{kind: User, name: 'system:serviceaccount:web/default:robot'}]}":                                                            "with the kind ServiceAccount",
		"{subjects: [{kind: user, name: bob}]}":                                                                                                  "its kind must be",
		"{enrollment: automatic}":                                                                                                                "Unsupported value",
		"{rules: [{resources: [secrets], verbs: [get]}]}":                                                                                        "apiGroups: Required",
		"{rules: [{apiGroups: [a], resources: [b], verbs: [get], selector: {}}]}":                                                                "it needs matchLabels",
		"{rules: [" + getInvalid + "]}":                                                                                                          "not a valid selector operator",
		"{rules: [{apiGroups: [a], resources: [" + words(50) + "], verbs: [" + words(50) + "]}]}":                                                "multiply out to 2601",
		"{rules: [" + strings.Repeat(getKey+",", maxRules) + getKey + "]}":                                                                       "at most 100",
	} {
		provider := &tenantplane.Provider{ObjectMeta: metav1.ObjectMeta{Name: "certs"}, Status: tenantplane.ProviderStatus{HomeUID: "uid"}}
		require.NoError(t, yaml.UnmarshalStrict([]byte(spec), &provider.Spec))
		setDefaults(&provider.Spec)
		if err := validateProvider(provider).ToAggregate(); refusal == "" {
			assert.NoError(t, err, spec)
		} else {
			assert.ErrorContains(t, err, refusal, spec)
		}
	}
}
