package policyset_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyset"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/discovery"
)

func TestSuggest(t *testing.T) {
	const coordination, leases = "coordination.k8s.io", "leases.coordination.k8s.io"
	for _, test := range []struct{ group, resource, want string }{
		{coordination, "lease", leases}, {coordination, "Leases", leases}, {coordination, "leasse", leases},
		{coordination, "leases/status", leases}, {coordination, leases, leases},
		{"", "leases", leases}, {"*", "Lease", leases}, {"coordination", "leases", leases},
		{coordination + "/v1", "leases", leases}, {"cordination.k8s.io", "*", "*." + coordination},
		{"core", "secrets", "secrets"}, {"", "cm", "configmaps"},
		{"dhcp.example.com", "leases", ""}, {"example.com", "*", ""}, {"", "pods", ""}, {"iam.miloapis.com", "roles", ""},
	} {
		meant, ok := policyset.Suggest(schema.GroupResource{Group: test.group, Resource: test.resource}, catalog.BuiltIn())
		if assert.Equal(t, test.want != "", ok, "%v: %v", test, meant) && ok {
			assert.Equal(t, test.want, meant.String(), test)
		}
	}
}

func TestLimitOnViews(t *testing.T) {
	// check has eleven selectors, and projects that each match another combination of them.
	check := func(label string, projects int) error {
		var set policyset.Set
		for bit := range 11 {
			set.Policies = append(set.Policies, discovery.Policy{DiscoveryContextPolicy: &v1alpha1.DiscoveryContextPolicy{
				Spec: v1alpha1.PolicySpec{ProjectSelector: &metav1.LabelSelector{MatchLabels: labels.Set{fmt.Sprint(label, bit): "1"}}},
			}})
		}
		all := make([]labels.Set, projects)
		for i := range all {
			all[i] = labels.Set{}
			for bit := range 11 {
				all[i][fmt.Sprint(label, bit)] = fmt.Sprint(i >> bit & 1)
			}
		}
		return set.CheckLimits(func() []labels.Set { return all })
	}
	require.NoError(t, check("tenantplane.io/bit", 1024))
	require.ErrorContains(t, check("tenantplane.io/bit", 1025), "more than 1024 distinct views")
	require.NoError(t, check("chosen-by-a-tenant", 1025))
}
