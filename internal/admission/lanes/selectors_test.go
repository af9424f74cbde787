package lanes

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
)

func TestEverySelectorsLabelsAreRead(t *testing.T) {
	byLabel := func(key string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: map[string]string{key: "x"}}
	}
	matching := func(key string) *registrationv1.MatchResources {
		return &registrationv1.MatchResources{NamespaceSelector: byLabel(key), ObjectSelector: byLabel("of-the-object")}
	}
	byExpression := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "expression"}}}

	factory := informers.NewSharedInformerFactory(fake.NewSimpleClientset(), 0)
	needed, v1 := needsOf(factory), factory.Admissionregistration().V1()
	assert.Zero(t, needed())
	require.NoError(t, errors.Join(
		v1.MutatingWebhookConfigurations().Informer().GetStore().Add(&registrationv1.MutatingWebhookConfiguration{
			Webhooks: []registrationv1.MutatingWebhook{{}, {NamespaceSelector: byLabel("mutating-webhook")}, {NamespaceSelector: byExpression}},
		}),
		v1.ValidatingWebhookConfigurations().Informer().GetStore().Add(&registrationv1.ValidatingWebhookConfiguration{
			Webhooks: []registrationv1.ValidatingWebhook{{NamespaceSelector: byLabel("validating-webhook")}},
		}),
		v1.MutatingAdmissionPolicies().Informer().GetStore().Add(&registrationv1.MutatingAdmissionPolicy{
			Spec: registrationv1.MutatingAdmissionPolicySpec{MatchConstraints: matching("mutating-policy")},
		}),
		v1.MutatingAdmissionPolicyBindings().Informer().GetStore().Add(&registrationv1.MutatingAdmissionPolicyBinding{
			Spec: registrationv1.MutatingAdmissionPolicyBindingSpec{MatchResources: matching("mutating-binding")},
		}),
		v1.ValidatingAdmissionPolicies().Informer().GetStore().Add(&registrationv1.ValidatingAdmissionPolicy{
			Spec: registrationv1.ValidatingAdmissionPolicySpec{MatchConstraints: matching("validating-policy")},
		}),
		v1.ValidatingAdmissionPolicyBindings().Informer().GetStore().Add(&registrationv1.ValidatingAdmissionPolicyBinding{
			Spec: registrationv1.ValidatingAdmissionPolicyBindingSpec{MatchResources: matching("validating-binding")},
		}),
	))
	assert.ElementsMatch(t, []string{
		"mutating-webhook", "expression", "validating-webhook", "mutating-policy", "mutating-binding", "validating-policy", "validating-binding",
	}, needed().labels)
	assert.False(t, needed().serviceAccounts)
}

func TestEveryExpressionIsReadForServiceAccounts(t *testing.T) {
	const asks = "authorizer.serviceAccount ('a', 'b')"
	conditions := []registrationv1.MatchCondition{{Expression: asks}}
	validating := func(spec registrationv1.ValidatingAdmissionPolicySpec) any {
		return &registrationv1.ValidatingAdmissionPolicy{Spec: spec}
	}
	mutating := func(spec registrationv1.MutatingAdmissionPolicySpec) any {
		return &registrationv1.MutatingAdmissionPolicy{Spec: spec}
	}
	for _, configuration := range []any{
		&registrationv1.MutatingWebhookConfiguration{Webhooks: []registrationv1.MutatingWebhook{{MatchConditions: conditions}}},
		&registrationv1.ValidatingWebhookConfiguration{Webhooks: []registrationv1.ValidatingWebhook{{MatchConditions: conditions}}},
		validating(registrationv1.ValidatingAdmissionPolicySpec{MatchConditions: conditions}),
		validating(registrationv1.ValidatingAdmissionPolicySpec{Variables: []registrationv1.Variable{{Expression: asks}}}),
		validating(registrationv1.ValidatingAdmissionPolicySpec{Validations: []registrationv1.Validation{{Expression: asks}}}),
		validating(registrationv1.ValidatingAdmissionPolicySpec{AuditAnnotations: []registrationv1.AuditAnnotation{{ValueExpression: asks}}}),
		mutating(registrationv1.MutatingAdmissionPolicySpec{MatchConditions: conditions}),
		mutating(registrationv1.MutatingAdmissionPolicySpec{Variables: []registrationv1.Variable{{Expression: asks}}}),
		mutating(registrationv1.MutatingAdmissionPolicySpec{Mutations: []registrationv1.Mutation{{JSONPatch: &registrationv1.JSONPatch{Expression: asks}}}}),
		mutating(registrationv1.MutatingAdmissionPolicySpec{Mutations: []registrationv1.Mutation{{ApplyConfiguration: &registrationv1.ApplyConfiguration{Expression: asks}}}}),
	} {
		var needed needs
		needed.add(configuration)
		assert.True(t, needed.serviceAccounts, "%v", configuration)
	}
}
