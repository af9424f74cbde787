package policies

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/kubernetes/pkg/apis/admissionregistration"
)

func TestCheckCost(t *testing.T) {
	long := strings.Repeat("x", 100*maxRules)
	many := slices.Repeat([]string{"x"}, 22)
	wide := &admissionregistration.MatchResources{ResourceRules: []admissionregistration.NamedRuleWithOperations{{
		RuleWithOperations: admissionregistration.RuleWithOperations{Rule: admissionregistration.Rule{APIGroups: many, APIVersions: many, Resources: many}},
	}}}
	type (
		checking = admissionregistration.ValidatingAdmissionPolicySpec
		changing = admissionregistration.MutatingAdmissionPolicySpec
	)
	checks := func(spec checking) runtime.Object {
		return &admissionregistration.ValidatingAdmissionPolicy{Spec: spec}
	}
	changes := func(spec changing) runtime.Object { return &admissionregistration.MutatingAdmissionPolicy{Spec: spec} }
	for name, test := range map[string]struct {
		policy    runtime.Object
		isRefused bool
	}{
		"at the limit":            {policy: checks(checking{Validations: []admissionregistration.Validation{{Expression: long}}})},
		"a binding":               {policy: &admissionregistration.ValidatingAdmissionPolicyBinding{}},
		"a message":               {policy: checks(checking{Validations: []admissionregistration.Validation{{Expression: long, MessageExpression: "x"}}}), isRefused: true},
		"a large pattern":         {policy: checks(checking{Validations: []admissionregistration.Validation{{Expression: "''.matches('(" + long[:100] + "){1000}')"}}}), isRefused: true},
		"a computed pattern":      {policy: checks(checking{Validations: []admissionregistration.Validation{{Expression: "''.matches(params.pattern)"}}})},
		"a variable":              {policy: checks(checking{Variables: []admissionregistration.Variable{{Expression: long + "x"}}}), isRefused: true},
		"an annotation":           {policy: checks(checking{AuditAnnotations: []admissionregistration.AuditAnnotation{{ValueExpression: long + "x"}}}), isRefused: true},
		"resources that multiply": {policy: checks(checking{MatchConstraints: wide}), isRefused: true},
		"a condition":             {policy: changes(changing{MatchConditions: []admissionregistration.MatchCondition{{Expression: long + "x"}}}), isRefused: true},
		"a patch":                 {policy: changes(changing{Mutations: []admissionregistration.Mutation{{JSONPatch: &admissionregistration.JSONPatch{Expression: long + "x"}}}}), isRefused: true},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, test.isRefused, CheckCost(test.policy) != nil) })
	}
}

func TestAProjectsPolicyTakesNothingOfThePlatformsOfTheSameName(t *testing.T) {
	platforms := admission.NewAttributesRecord(nil, nil, schema.GroupVersionKind{}, "", "", schema.GroupVersionResource{}, "", admission.Create, nil, false, nil)
	projects := keptApart(platforms)
	require.NoError(t, projects.AddAnnotation("policy/key", "the project's"))
	projects.GetReinvocationContext().SetIsReinvoke()

	require.NoError(t, platforms.AddAnnotation("policy/key", "the platform's"))
	assert.False(t, platforms.GetReinvocationContext().IsReinvoke())
	assert.ErrorContains(t, platforms.AddAnnotation("policy.project.tenantplane.io/key", "another"), "the project's")
}
