package admission

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kubernetes/pkg/apis/admissionregistration"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestAnOperatorsMistakesAreRefusedOrWarnedOf(t *testing.T) {
	policy := func(rules ...v1alpha1.Rule) runtime.Object {
		return &v1alpha1.DiscoveryContextPolicy{ObjectMeta: named("p"), Spec: v1alpha1.PolicySpec{Rules: append([]v1alpha1.Rule{}, rules...)}}
	}
	widgets := v1alpha1.Rule{Group: "example.com", Resources: []string{"widgets"}, Contexts: []scope.Type{scope.Project}}
	badSelector := &v1alpha1.DiscoveryContextPolicy{ObjectMeta: named("p"), Spec: v1alpha1.PolicySpec{
		ProjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"not a key": "x"}},
	}}
	shownIn := func(contexts string) runtime.Object {
		return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{v1alpha1.ParentContextsAnnotation: contexts}}}
	}
	bindings := schema.GroupResource{Group: admissionregistration.GroupName, Resource: "validatingadmissionpolicybindings"}
	paramsIn := func(namespace string) runtime.Object {
		return &admissionregistration.ValidatingAdmissionPolicyBinding{
			Spec: admissionregistration.ValidatingAdmissionPolicyBindingSpec{ParamRef: &admissionregistration.ParamRef{Namespace: namespace}},
		}
	}
	for name, test := range map[string]struct {
		resource         schema.GroupResource
		object           runtime.Object
		refusal, warning string
	}{
		"a policy with no rules":          {resource: kinds.Policies, object: policy()},
		"a policy with a bad selector":    {resource: kinds.Policies, object: badSelector, refusal: "spec.projectSelector"},
		"a policy that matches nothing":   {resource: kinds.Policies, object: policy(widgets), warning: "matches no known resource"},
		"a CRD with known contexts":       {resource: kinds.CRDs, object: shownIn("Project,User")},
		"a CRD with a typo":               {resource: kinds.CRDs, object: shownIn("Projects"), warning: `"Projects" is ignored`},
		"an APIService with a typo":       {resource: kinds.APIServices, object: shownIn("Projects"), warning: `"Projects" is ignored`},
		"parameters in a named namespace": {resource: bindings, object: paramsIn("default")},
		"parameters beside the object":    {resource: bindings, object: paramsIn(""), warning: "read at the platform"},
	} {
		t.Run(name, func(t *testing.T) {
			result := newFixture(t).admit(t, write{in: platform, by: operator, resource: test.resource, object: test.object})
			result.requireRefusal(t, test.refusal)
			if test.warning == "" {
				assert.Empty(t, result.warnings)
			} else {
				assert.Contains(t, strings.Join(result.warnings, "\n"), test.warning)
			}
		})
	}
}
