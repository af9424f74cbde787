package integration_test

import (
	"fmt"
	"net/http"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const createsSecrets = `resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [secrets]}]`

func awaitCreate(t *testing.T, c *harness.Client, code int, collection, name string) {
	t.Helper()
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, code, c.Do(http.MethodPost, collection+"?dryRun=All", named(name)).Code, collection)
	})
}

func TestAProjectsNamespaceCannotOptOutOfThePlatformsAdmission(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	web := s.Organization("acme", "alice").Project("web")
	web.Create(namespaces, named("kube-system"))
	for _, c := range []*harness.Client{web, s.Admin} {
		c.Create(namespaces, "metadata: {name: skipped, labels: {skip: 'true'}}")
	}
	const exempt = `namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}, {key: skip, operator: DoesNotExist}]}`
	s.Admin.Create(admissionConfig+"validatingadmissionpolicies", `{metadata: {name: p}, spec: {matchConstraints: {`+createsSecrets+`}, validations: [{expression: "object.metadata.name != 'bad'"}]}}`)
	s.Admin.Create(admissionConfig+"validatingadmissionpolicybindings", `{metadata: {name: p}, spec: {policyName: p, validationActions: [Deny], matchResources: {`+exempt+`}}}`)
	s.Admin.Create(admissionConfig+"validatingwebhookconfigurations", `{metadata: {name: w}, webhooks: [{name: down.example.com, sideEffects: None, admissionReviewVersions: [v1],
  clientConfig: {url: "https://127.0.0.1:`+fmt.Sprint(harness.FreePort(t))+`"}, rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [serviceaccounts]}], `+exempt+`}]}`)
	awaitCreate(t, s.Admin, http.StatusUnprocessableEntity, secrets, "bad")
	awaitCreate(t, s.Admin, http.StatusInternalServerError, serviceAccounts, "any")

	for _, namespace := range []string{namespaces + "/kube-system", namespaces + "/skipped"} {
		awaitCreate(t, web, http.StatusUnprocessableEntity, namespace+"/secrets", "bad")
		awaitCreate(t, web, http.StatusInternalServerError, namespace+"/serviceaccounts", "any")
		s.Admin.Create(namespace+"/secrets", named("bad"))
		s.Admin.Create(namespace+"/serviceaccounts", named("any"))
	}
	s.Admin.Patch(admissionConfig+"validatingadmissionpolicybindings/p", "metadata: {annotations: {tenantplane.io/namespaces-may-opt-out: 'true'}}")
	awaitCreate(t, web, http.StatusCreated, namespaces+"/skipped/secrets", "bad")
	awaitCreate(t, web, http.StatusUnprocessableEntity, secrets, "bad")
}

func TestAPolicyThatIsBoundAgainSeesItsParameterChange(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	web := s.Organization("acme", "alice").Project("web")
	s.Admin.Create(configMaps, "{metadata: {name: rules}, data: {banned: first}}")
	s.Admin.Create(admissionConfig+"validatingadmissionpolicies", `{metadata: {name: p}, spec: {matchConstraints: {`+createsSecrets+`},
  paramKind: {apiVersion: v1, kind: ConfigMap}, validations: [{expression: "object.metadata.name != params.data.banned"}]}}`)
	for _, banned := range []string{"first", "second"} {
		s.Admin.Create(admissionConfig+"validatingadmissionpolicybindings",
			"{metadata: {name: p}, spec: {policyName: p, validationActions: [Deny], paramRef: {name: rules, namespace: default, parameterNotFoundAction: Deny}}}")
		s.Admin.Patch(configMaps+"/rules", "data: {banned: "+banned+"}")
		for _, c := range []*harness.Client{web, s.Admin} {
			awaitCreate(t, c, http.StatusUnprocessableEntity, secrets, banned)
		}
		s.Admin.Delete(admissionConfig + "validatingadmissionpolicybindings/p")
		for _, c := range []*harness.Client{web, s.Admin} {
			awaitCreate(t, c, http.StatusCreated, secrets, banned)
		}
	}
}

func TestThePlatformsMutatingPolicyHasItsNameInMetrics(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.Admin.Create(admissionConfig+"mutatingadmissionpolicies", `{metadata: {name: stamp}, spec: {matchConstraints: {`+createsSecrets+`}, reinvocationPolicy: Never,
  matchConditions: [{name: none, expression: "false"}], mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/type', value: 'x'}]"}}]}}`)
	s.Admin.Create(admissionConfig+"mutatingadmissionpolicybindings", "{metadata: {name: stamp}, spec: {policyName: stamp}}")
	harness.Eventually(t, func(t *assert.CollectT) {
		s.Admin.Do(http.MethodPost, secrets+"?dryRun=All", named("any"))
		assert.True(t, regexp.MustCompile(`match_condition_evaluation_seconds_count.*name="stamp"`).MatchString(s.Admin.Do(http.MethodGet, "/metrics", "").Body))
	})
}
