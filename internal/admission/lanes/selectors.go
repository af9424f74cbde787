package lanes

import (
	"maps"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
)

// selectedLabels returns a function that lists the labels which any namespaceSelector
// reads. It reads the very stores that feed the plugins, so it is never behind them.
func selectedLabels(factory informers.SharedInformerFactory) func() []string {
	registration := factory.Admissionregistration().V1()
	stores := []cache.Store{
		registration.MutatingWebhookConfigurations().Informer().GetStore(),
		registration.ValidatingWebhookConfigurations().Informer().GetStore(),
		registration.MutatingAdmissionPolicies().Informer().GetStore(),
		registration.MutatingAdmissionPolicyBindings().Informer().GetStore(),
		registration.ValidatingAdmissionPolicies().Informer().GetStore(),
		registration.ValidatingAdmissionPolicyBindings().Informer().GetStore(),
	}
	return func() (keys []string) {
		for _, store := range stores {
			for _, configuration := range store.List() {
				for _, selector := range namespaceSelectors(configuration) {
					if selector == nil {
						continue
					}
					keys = slices.AppendSeq(keys, maps.Keys(selector.MatchLabels))
					for _, requirement := range selector.MatchExpressions {
						keys = append(keys, requirement.Key)
					}
				}
			}
		}
		return keys
	}
}

func namespaceSelectors(configuration any) (selectors []*metav1.LabelSelector) {
	var match *registrationv1.MatchResources
	switch c := configuration.(type) {
	case *registrationv1.MutatingWebhookConfiguration:
		for _, webhook := range c.Webhooks {
			selectors = append(selectors, webhook.NamespaceSelector)
		}
	case *registrationv1.ValidatingWebhookConfiguration:
		for _, webhook := range c.Webhooks {
			selectors = append(selectors, webhook.NamespaceSelector)
		}
	case *registrationv1.MutatingAdmissionPolicy:
		match = c.Spec.MatchConstraints
	case *registrationv1.MutatingAdmissionPolicyBinding:
		match = c.Spec.MatchResources
	case *registrationv1.ValidatingAdmissionPolicy:
		match = c.Spec.MatchConstraints
	case *registrationv1.ValidatingAdmissionPolicyBinding:
		match = c.Spec.MatchResources
	}
	if match != nil {
		selectors = append(selectors, match.NamespaceSelector)
	}
	return selectors
}
