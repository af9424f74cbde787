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
	selected, v1 := selectedLabels(factory), factory.Admissionregistration().V1()
	assert.Empty(t, selected())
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
	}, selected())
}
