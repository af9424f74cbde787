package integration_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestAProjectLearnsNoNameOfThePlatforms(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, _ := twoStrangers(s)
	for user, role := range map[string]string{"carol": "cluster-admin", "bob": "hidden-missing-role"} {
		s.Admin.Create(clusterRoleBindings,
			fmt.Sprintf("{metadata: {name: hidden-%[1]s}, roleRef: {kind: ClusterRole, name: %[2]s}, subjects: [{kind: User, name: %[1]s}]}", user, role))
	}
	s.As("carol").AwaitCode(http.StatusOK, secrets)
	for _, user := range []string{"carol", "bob"} {
		for _, verb := range []string{"get", "impersonate"} {
			review := a.Create(accessReviews, fmt.Sprintf("spec: {user: %s, resourceAttributes: {verb: %s, resource: secrets}}", user, verb))
			assert.Equal(t, fmt.Sprint(user == "carol"), review.Field("status", "allowed"))
			assert.NotRegexp(t, "hidden|cluster-admin", review.Body)
		}
	}
	assert.NotContains(t, s.As("bob").InProject("a").Want(http.StatusForbidden, http.MethodGet, secrets, "").Body, "hidden")
}

func TestATenantCannotOrphanThePlatformsObjects(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	acme.Project("a")
	const project = harness.Projects + "/a"
	s.Admin.Create(configMaps, dependentOf("billing", s.Admin.Get(project).Object()))

	acme.Want(http.StatusForbidden, http.MethodDelete, project, "{propagationPolicy: Orphan}")
	acme.Want(http.StatusForbidden, http.MethodDelete, project, "{orphanDependents: true}")
	acme.Want(http.StatusForbidden, http.MethodDelete, harness.Projects+"?propagationPolicy=Orphan", "")
	acme.With("Content-Type", "application/json-patch+json").
		Want(http.StatusForbidden, http.MethodPatch, project, `[{"op":"add","path":"/metadata/finalizers/-","value":"orphan"}]`)
	acme.Delete(project)
	s.Admin.AwaitCode(http.StatusNotFound, configMaps+"/billing")
}

func TestASlowCreateDoesNotOutliveItsNamespace(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, _ := twoStrangers(s)
	hook := newWebhook(t)
	hook.register(s, "validating", "", a)
	answers := make(chan harness.Response)
	for _, c := range []*harness.Client{a, s.Admin} {
		c.Create(namespaces, named("brief"))
		go func() { answers <- c.Do(http.MethodPost, namespaces+"/brief/configmaps", named("hang")) }()
		<-hook.hanging
		c.Delete(namespaces + "/brief")
		c.AwaitCode(http.StatusNotFound, namespaces+"/brief")
	}
	hook.release()
	assert.Equal(t, []int{http.StatusNotFound, http.StatusNotFound}, []int{(<-answers).Code, (<-answers).Code})
	assert.Empty(t, a.Get(namespaces+"/brief/configmaps").Names())
	assert.Empty(t, s.Admin.Get(namespaces+"/brief/configmaps").Names())
}

func TestACELPolicyAsksAboutTheProjectsOwnServiceAccount(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, b := twoStrangers(s)
	// In each place, a different one of these accounts may read Secrets.
	places := map[string]*harness.Client{"of-a": a, "of-b": b, "of-platform": s.Admin}
	for account, c := range places {
		c.Create(clusterRoleBindings, binding("cluster-admin", "ServiceAccount", account))
	}
	s.Admin.Create(admissionConfig+"validatingadmissionpolicies", `{metadata: {name: p}, spec: {
  matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}]},
  validations: [{expression: "!authorizer.serviceAccount('default', object.metadata.name).group('').resource('secrets').check('get').allowed()"}]}}`)
	s.Admin.Create(admissionConfig+"validatingadmissionpolicybindings", "{metadata: {name: p}, spec: {policyName: p, validationActions: [Deny]}}")
	try := func(c *harness.Client, account string) int {
		return c.Do(http.MethodPost, configMaps+"?dryRun=All", named(account)).Code
	}
	for own, c := range places {
		harness.Until(t, "the policy", func() bool { return try(c, own) == http.StatusUnprocessableEntity })
	}

	var requests sync.WaitGroup
	for range 10 {
		for own, c := range places {
			for account := range places {
				requests.Go(func() {
					want := map[bool]int{true: http.StatusUnprocessableEntity, false: http.StatusCreated}[account == own]
					assert.Equal(t, want, try(c, account), "%s, where the privileged account is %s", account, own)
				})
			}
		}
	}
	requests.Wait()
}

func TestNoChoiceOfLabelsUsesUpAdmission(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, b := twoStrangers(s)
	hook := newWebhook(t)
	a.Patch(namespaces+"/default", "metadata: {labels: {checked: a}}")
	for _, kind := range []string{"mutating", "validating"} {
		hook.register(s, kind, "namespaceSelector: {matchExpressions: [{key: checked, operator: Exists}]}", a)
	}
	const crowd = 20
	answers := make(chan harness.Response, crowd)
	for i := range crowd {
		project := a.In(scope.ForOrganization("acme")).Project(fmt.Sprint("p", i))
		project.Patch(namespaces+"/default", fmt.Sprintf("metadata: {labels: {checked: v%d}}", i))
		go func() { answers <- project.Do(http.MethodPost, configMaps, named("hang")) }()
		<-hook.hanging
	}
	assert.Empty(t, warnings(b.Create(configMaps, named("x"))))
	require.Empty(t, answers, "the crowd should still be inside the webhook")
	hook.release()
	for range crowd {
		assert.Equal(t, 2, strings.Count(warnings(<-answers), "hooked"))
	}
}
