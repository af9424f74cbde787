package lanes

import (
	"maps"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/features"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
)

// needs is what the webhooks and policies look up with no context.
type needs struct {
	// labels are those that any namespaceSelector reads.
	labels []string
	// serviceAccounts is true if any expression may call authorizer.serviceAccount().
	serviceAccounts bool
}

// needsOf returns a function that reads the very stores that feed the plugins, so it is never behind them.
func needsOf(factory informers.SharedInformerFactory) func() needs {
	registration := factory.Admissionregistration().V1()
	stores := []cache.Store{
		registration.MutatingWebhookConfigurations().Informer().GetStore(),
		registration.ValidatingWebhookConfigurations().Informer().GetStore(),
		registration.ValidatingAdmissionPolicies().Informer().GetStore(),
		registration.ValidatingAdmissionPolicyBindings().Informer().GetStore(),
	}
	// With the gate off, as under an older --emulated-version, these are not served and would never list.
	if utilfeature.DefaultFeatureGate.Enabled(features.MutatingAdmissionPolicy) {
		stores = append(stores,
			registration.MutatingAdmissionPolicies().Informer().GetStore(),
			registration.MutatingAdmissionPolicyBindings().Informer().GetStore())
	}
	return func() (n needs) {
		for _, store := range stores {
			for _, configuration := range store.List() {
				n.add(configuration)
			}
		}
		return n
	}
}

func (n *needs) add(configuration any) {
	for _, selector := range namespaceSelectorsOf(configuration) {
		n.addSelector(selector)
	}
	switch c := configuration.(type) {
	case *registrationv1.MutatingWebhookConfiguration:
		for _, webhook := range c.Webhooks {
			n.addConditions(webhook.MatchConditions, nil)
		}
	case *registrationv1.ValidatingWebhookConfiguration:
		for _, webhook := range c.Webhooks {
			n.addConditions(webhook.MatchConditions, nil)
		}
	case *registrationv1.MutatingAdmissionPolicy:
		n.addConditions(c.Spec.MatchConditions, c.Spec.Variables)
		for _, mutation := range c.Spec.Mutations {
			if mutation.ApplyConfiguration != nil {
				n.addExpression(mutation.ApplyConfiguration.Expression)
			}
			if mutation.JSONPatch != nil {
				n.addExpression(mutation.JSONPatch.Expression)
			}
		}
	case *registrationv1.ValidatingAdmissionPolicy:
		n.addConditions(c.Spec.MatchConditions, c.Spec.Variables)
		for _, validation := range c.Spec.Validations {
			n.addExpression(validation.Expression)
		}
		for _, annotation := range c.Spec.AuditAnnotations {
			n.addExpression(annotation.ValueExpression)
		}
	}
}

func (n *needs) addSelector(selector *metav1.LabelSelector) {
	n.labels = slices.AppendSeq(n.labels, maps.Keys(selector.MatchLabels))
	for _, requirement := range selector.MatchExpressions {
		n.labels = append(n.labels, requirement.Key)
	}
}

func (n *needs) addConditions(conditions []registrationv1.MatchCondition, variables []registrationv1.Variable) {
	for _, condition := range conditions {
		n.addExpression(condition.Expression)
	}
	for _, variable := range variables {
		n.addExpression(variable.Expression)
	}
}

// addExpression may mistake a field for the function, which costs only more lanes.
func (n *needs) addExpression(expression string) {
	n.serviceAccounts = n.serviceAccounts || strings.Contains(expression, "serviceAccount")
}
