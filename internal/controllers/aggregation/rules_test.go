package aggregation

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

func plain(name, label string, resources ...string) *rbacv1.ClusterRole {
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels.Set{label: "true"}}}
	for _, resource := range resources {
		role.Rules = append(role.Rules, rbacv1.PolicyRule{Resources: []string{resource}})
	}
	return role
}

func selecting(role *rbacv1.ClusterRole, selected ...string) *rbacv1.ClusterRole {
	role.AggregationRule = &rbacv1.AggregationRule{}
	for _, label := range selected {
		role.AggregationRule.ClusterRoleSelectors = append(role.AggregationRule.ClusterRoleSelectors, metav1.LabelSelector{MatchLabels: labels.Set{label: "true"}})
	}
	return role
}

func TestWhatIsAggregated(t *testing.T) {
	type roles = []*rbacv1.ClusterRole
	large := strings.Repeat("x", maxRuleBytes*2/3)
	for name, test := range map[string]struct {
		roles roles
		want  map[string]string
	}{
		"selected rules, each once": {roles: roles{selecting(plain("sum", "none"), "a"), plain("1", "a", "x", "y"), plain("2", "a", "y", "z"), plain("3", "b", "w")}, want: map[string]string{"sum": "xyz"}},
		"nothing to change":         {roles: roles{selecting(plain("sum", "none", "x"), "a"), plain("1", "a", "x")}, want: map[string]string{}},
		"a rule that has gone":      {roles: roles{selecting(plain("sum", "none", "x"), "a")}, want: map[string]string{"sum": ""}},
		"through another":           {roles: roles{selecting(plain("edit", "none"), "b"), selecting(plain("view", "b"), "a"), plain("1", "a", "x")}, want: map[string]string{"edit": "x", "view": "x"}},
		"a circle keeps nothing":    {roles: roles{selecting(plain("1", "a", "x"), "b"), selecting(plain("2", "b", "x"), "a")}, want: map[string]string{"1": "", "2": ""}},
		"too much":                  {roles: roles{selecting(plain("1", "none", large), "a"), selecting(plain("2", "none", "x"), "a"), plain("3", "a", large)}, want: map[string]string{"2": errTooLarge.Error()}},
		"too many selectors": {
			roles: append(slices.Repeat(roles{plain("1", "a", "x")}, 10_000), selecting(plain("sum", "none"), slices.Repeat([]string{"b"}, 1001)...)),
			want:  map[string]string{"sum": errTooCostly.Error()},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := map[string]string{}
			for _, due := range changesFor(test.roles) {
				got[due.role.Name] = due.stopped
				for _, rule := range due.rules {
					got[due.role.Name] += rule.Resources[0]
				}
			}
			assert.Equal(t, test.want, got)
		})
	}
}
