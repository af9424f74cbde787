package policies

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/initializer"
	policygeneric "k8s.io/apiserver/pkg/admission/plugin/policy/generic"
	"k8s.io/apiserver/pkg/admission/plugin/policy/matching"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
)

func configMap() *corev1.ConfigMap {
	return &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: metav1.ObjectMeta{Name: "x"}, Data: map[string]string{"size": "3"}}
}

func creationOf(object *corev1.ConfigMap) admission.Attributes {
	return admission.NewAttributesRecord(object, nil, object.GroupVersionKind(), "", object.Name, kinds.ConfigMaps.WithVersion("v1"), "", admission.Create, nil, false, tenantstest.User("alice"))
}

// verdictOf runs a policy in upstream's dispatcher. With no compiler, it runs upstream's whole plugin.
func verdictOf(t *testing.T, policy *validating.Policy, compile func(*validating.Policy) validating.Validator) string {
	policy.Name, policy.Spec.MatchConstraints = "p", &admissionv1.MatchResources{
		NamespaceSelector: &metav1.LabelSelector{}, ObjectSelector: &metav1.LabelSelector{},
		ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
			Operations: []admissionv1.OperationType{"*"}, Rule: admissionv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{"*"}},
		}}},
	}
	binding := &validating.PolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: "b"}}
	binding.Spec.PolicyName, binding.Spec.ValidationActions = "p", []admissionv1.ValidationAction{admissionv1.Deny}
	client, allow := fake.NewClientset(policy, binding), authorizerfactory.NewAlwaysAllowAuthorizer()
	factory, interfaces := informers.NewSharedInformerFactory(client, 0), admission.NewObjectInterfacesFromScheme(clientscheme.Scheme)
	if compile != nil {
		dispatcher := validating.NewDispatcher(allow, policygeneric.NewPolicyMatcher(matching.NewMatcher(factory.Core().V1().Namespaces().Lister(), client)))
		hook := validating.PolicyHook{Policy: policy, Bindings: []*validating.PolicyBinding{binding}, Evaluator: compile(policy)}
		return fmt.Sprint(dispatcher.Dispatch(t.Context(), creationOf(configMap()), interfaces, []validating.PolicyHook{hook}))
	}
	plugin, err := validating.NewPlugin(nil)
	require.NoError(t, err)
	initializer.New(client, dynamicfake.NewSimpleDynamicClient(clientscheme.Scheme), factory, allow, utilfeature.DefaultFeatureGate, nil, t.Context().Done(),
		meta.NewDefaultRESTMapper(nil)).Initialize(plugin)
	require.NoError(t, plugin.ValidateInitialization())
	factory.Start(t.Context().Done())
	return fmt.Sprint(plugin.Validate(t.Context(), creationOf(configMap()), interfaces))
}

func TestOurCompilerAgreesWithUpstreams(t *testing.T) {
	for spec, want := range map[string]string{
		`{validations: [{expression: "true"}]}`: "<nil>",
		`{variables: [{name: size, expression: "int(object.data.size)"}], validations: [{expression: "true"}, {expression: "variables.size < 3", messageExpression: "'size ' + string(variables.size)"}]}`: "size 3",
		`{matchConditions: [{name: never, expression: "false"}], validations: [{expression: "false"}]}`:                                                                                                    "<nil>",
		`{validations: [{expression: "!authorizer.path('/').check('get').allowed()", message: asked}]}`:                                                                                                    "asked",
		`{validations: [{expression: "false", message: plain, messageExpression: "string(authorizer.path('/').check('get').allowed())"}]}`:                                                                 "plain",
		`{validations: [{expression: "params.x == 1"}]}`:                                                                 "undeclared reference to 'params'",
		`{failurePolicy: Ignore, validations: [{expression: "object.missing == 1"}]}`:                                    "<nil>",
		`{validations: [{expression: "true"}], auditAnnotations: [{key: k, valueExpression: "string(object.missing)"}]}`: "no such key",
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			policy := &validating.Policy{}
			require.NoError(t, yaml.UnmarshalStrict([]byte(spec), &policy.Spec))
			ours := verdictOf(t, policy.DeepCopy(), compileValidating)
			assert.Contains(t, ours, want)
			assert.Equal(t, verdictOf(t, policy, nil), ours)
		})
	}
}

func TestAMutatingPolicySeesItsVariablesAndPatchTypes(t *testing.T) {
	policy := &mutating.Policy{}
	require.NoError(t, yaml.UnmarshalStrict([]byte(`
variables: [{name: double, expression: "object.data.size + object.data.size"}]
mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/data/size', value: variables.double}]"}}]`), &policy.Spec))
	compiled, interfaces := compileMutating(policy), admission.NewObjectInterfacesFromScheme(clientscheme.Scheme)
	require.NoError(t, compiled.Error)
	require.Len(t, compiled.Mutators, 1)
	attributes, err := admission.NewVersionedAttributes(creationOf(configMap()), configMap().GroupVersionKind(), interfaces)
	require.NoError(t, err)
	patched, err := compiled.Mutators[0].Patch(compiled.CompositedCompiler.CreateContext(t.Context()),
		patch.Request{MatchedResource: attributes.GetResource(), VersionedAttributes: attributes, ObjectInterfaces: interfaces}, 1_000_000)
	require.NoError(t, err)
	assert.Equal(t, "33", patched.(*corev1.ConfigMap).Data["size"])
}
