package customers

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

func TestValidatePlan(t *testing.T) {
	for limits, problem := range map[string]string{
		"bytes: 1Gi, projects: 0, objects: {secrets: 0, widgets.example.com: 5}": "",
		"bytes: 1048576":         "",
		"bytes: -1":              "spec.limits.bytes",
		"bytes: 500m":            "Mi a mebibyte",
		"watches: 0":             "spec.limits.watches",
		"objects: {Secret: 1}":   "lower case",
		"objects: {secrets: -1}": "zero or more",
		"objects: {leases: 1, leases.coordination.k8s.io: 2}": "the same kind as leases",
	} {
		var plan tenantplane.Plan
		require.NoError(t, yaml.UnmarshalStrict([]byte("{metadata: {name: p}, spec: {limits: {"+limits+"}}}"), &plan))
		if err := validatePlan(&plan).ToAggregate(); problem == "" {
			assert.NoError(t, err, limits)
		} else {
			assert.ErrorContains(t, err, problem, limits)
		}
	}
	assert.NotEmpty(t, validatePlan(&tenantplane.Plan{ObjectMeta: metav1.ObjectMeta{Name: strings.Repeat("p", 64)}}))
}
