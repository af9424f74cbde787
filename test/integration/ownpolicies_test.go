package integration_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	validatingPolicies = admissionConfig + "validatingadmissionpolicies"
	validatingBindings = admissionConfig + "validatingadmissionpolicybindings"
	mutatingPolicies   = admissionConfig + "mutatingadmissionpolicies"
	mutatingBindings   = admissionConfig + "mutatingadmissionpolicybindings"
)

func matching(resource string) string {
	return fmt.Sprintf("matchConstraints: {resourceRules: [{apiGroups: ['*'], apiVersions: ['*'], operations: ['*'], resources: [%q]}]}", resource)
}

// forbid binds a policy that refuses any write of a resource unless an expression holds.
func forbid(c *harness.Client, name, resource, unless string) {
	c.Create(validatingPolicies, fmt.Sprintf("{metadata: {name: %s}, spec: {%s, validations: [{expression: %q}]}}", name, matching(resource), unless))
	c.Create(validatingBindings, fmt.Sprintf("{metadata: {name: %[1]s}, spec: {policyName: %[1]s, validationActions: [Deny]}}", name))
}

// labelAll binds a policy that sets labels on each new object of a resource.
func labelAll(c *harness.Client, name, resource, labels string) {
	c.Create(mutatingPolicies, fmt.Sprintf(`{metadata: {name: %s}, spec: {%s, reinvocationPolicy: IfNeeded,
mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{metadata: Object.metadata{labels: %s}}"}}]}}`,
		name, strings.Replace(matching(resource), "operations: ['*']", "operations: [CREATE]", 1), labels))
	c.Create(mutatingBindings, fmt.Sprintf("{metadata: {name: %[1]s}, spec: {policyName: %[1]s}}", name))
}

func TestAProjectsPoliciesHoldThereOnlyAndUnderThePlatforms(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, ownAPIsOn)
	a, b := twoStrangers(s)
	a.Want(http.StatusForbidden, http.MethodGet, validatingPolicies, "")
	optedIn(s, a, b)
	defineGizmos(a, "size: {type: integer}")
	labelsOf := func(c *harness.Client, collection, body string) map[string]string {
		if response := c.Do(http.MethodPost, collection+"?dryRun=All", body); response.Code == http.StatusCreated {
			return response.Object().Labels
		}
		return nil
	}

	// The two have one name, and the platform's has the last word.
	labelAll(s.Admin, "labels", "gizmos", "{'tier': 'free'}")
	labelAll(a, "labels", "*", "{'tier': 'gold', 'team': 'a'}")
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, map[string]string{"tier": "free", "team": "a"}, labelsOf(a, gizmos, gizmo("name: x", "")))
		assert.Equal(t, map[string]string{"tier": "gold", "team": "a"}, labelsOf(a, configMaps, named("x")))
	})
	assert.Empty(t, b.Create(configMaps, named("x")).Object().Labels)
	assert.Empty(t, s.Admin.Create(configMaps, named("x")).Object().Labels)
	assert.Empty(t, b.Get(mutatingPolicies).Names())
	assert.NotContains(t, a.Get(mutatingPolicies).Body, "free")
	forbid(s.Admin, "small", "gizmos", "object == null || object.spec.size < 5")
	harness.Until(t, "the platform's policy", func() bool { return labelsOf(a, gizmos, gizmo("name: x", "size: 7")) == nil })

	// Parameters, namespaces and service accounts are the project's own.
	for limit, c := range map[string]*harness.Client{"ab": a, "abcd": b, "abcdef": s.Admin} {
		c.Create(configMaps, "{metadata: {name: limit}, data: {longest: "+limit+"}}")
	}
	s.Admin.Create(clusterRoleBindings, binding("cluster-admin", "ServiceAccount", "robot"))
	a.Patch(namespaces+"/default", "metadata: {labels: {checked: 'yes'}}")
	for _, c := range []*harness.Client{a, b} {
		c.Create(validatingPolicies, `{metadata: {name: short}, spec: {`+matching("secrets")+`, paramKind: {apiVersion: v1, kind: ConfigMap},
matchConditions: [{name: always, expression: "true"}], validations: [
{expression: "size(object.metadata.name) <= size(params.data.longest)"},
{expression: "!authorizer.serviceAccount('default', 'robot').group('').resource('secrets').check('get').allowed()"}]}}`)
		c.Create(validatingBindings, `{metadata: {name: short}, spec: {policyName: short, validationActions: [Deny],
paramRef: {name: limit, parameterNotFoundAction: Deny}, matchResources: {namespaceSelector: {matchLabels: {checked: 'yes'}}}}}`)
	}
	a.Create(secrets, named("ab"))
	a.Want(http.StatusUnprocessableEntity, http.MethodPost, secrets, named("abc"))
	b.Create(secrets, named("abcdefgh"))
	s.Admin.InProject("a").Patch(validatingPolicies+"/short", "spec: {paramKind: {apiVersion: resourcemanager.miloapis.com/v1alpha1, kind: Project}}")
	assert.Contains(t, a.Want(http.StatusUnprocessableEntity, http.MethodPost, secrets, named("a")).Body, "stores no kind Project")
	assert.NotContains(t, s.Admin.Get("/metrics").Body, `"short"`)

	for c, kind := range map[*harness.Client]string{
		s.Admin: `apiGroups: [""], resources: [configmaps]`,
		a:       "apiGroups: [tenant.example], resources: [gizmos]",
	} {
		c.Create(validatingPolicies, "{metadata: {name: typo}, spec: {matchConstraints: {resourceRules: [{"+kind+
			", apiVersions: [v1], operations: [CREATE]}]}, validations: [{expression: object.sise > 0}]}}")
		c.AwaitBody(validatingPolicies+"/typo", "undefined field 'sise'")
	}
}

func TestAProjectsPoliciesLockNobodyOut(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, ownAPIsOn, "--max-admission-policies-per-project=2")
	a, _ := twoStrangers(s)
	optedIn(s, a)
	defineGizmos(a, "")
	a.Create(gizmos, gizmo("name: x", ""))
	a.Create(configMaps, dependentOf("dependent", a.Create(secrets, named("owner")).Object()))
	s.Admin.Create(clusterRoles, `{metadata: {name: platform-controller}, rules: [{apiGroups: [""], resources: [secrets], verbs: [delete, bypass]}]}`)
	s.Admin.Create(clusterRoleBindings, binding("platform-controller", "User", "carol"))

	forbid(a, "nothing", "*/*", "false")
	a.Want(http.StatusUnprocessableEntity, http.MethodDelete, secrets+"/owner", "")
	a.Create(whoAmI, "{}")
	s.As("carol").InProject("a").Delete(secrets + "/owner")
	a.AwaitCode(http.StatusNotFound, configMaps+"/dependent")
	a.Delete(validatingBindings + "/nothing")
	a.Create(secrets, named("again"))

	const loop = "[0,1,2,3,4,5,6,7,8,9].all(%s, %s)"
	costly := "true"
	for _, variable := range strings.Fields("a b c d e f g") {
		costly = fmt.Sprintf(loop, variable, costly)
	}
	tooLong := fmt.Sprintf("{metadata: {name: long}, spec: {%s, validations: [{expression: %s}]}}", matching("*"), strings.Repeat("true || ", 7000)+"true")
	assert.Contains(t, a.Want(http.StatusForbidden, http.MethodPost, validatingPolicies, tooLong).Body, "limit for one policy is 500")
	forbid(a, "costly", "*/*", costly)
	assert.Contains(t, a.Want(http.StatusUnprocessableEntity, http.MethodPost, secrets, named("x")).Body, "running out of cost budget")
	assert.Contains(t, a.Want(http.StatusForbidden, http.MethodPost, validatingPolicies, tooLong).Body, "its limit is 2")

	s.Admin.Delete(harness.Projects + "/a")
	s.Admin.AwaitCode(http.StatusNotFound, harness.Projects+"/a")
	assert.Empty(t, s.Admin.In(scope.ForAllProjects()).Get(validatingPolicies).Names())
}
