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

func TestAProjectGetsBackWhatItWrote(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, enforcementOn)
	web, widgets := s.Organization("acme", "alice").Project("web"), defineWidgets(s)
	s.CRD("hidden.example", "Secret", "Namespaced", "Platform")
	for _, c := range []*harness.Client{web, s.Admin} {
		for collection, body := range map[string]string{configMaps: named("x"), widgets: widget("name: x"), namespaces: named("x")} {
			answers := []harness.Response{c.Create(collection+"?dryRun=All", body), c.Create(collection, body), c.Get(collection)}
			for _, query := range []string{"?dryRun=All", ""} {
				answers = append(answers, c.Patch(collection+"/x"+query, "metadata: {finalizers: [example.com/hold]}"), c.Get(collection+"/x"))
			}
			for _, answer := range append(answers, c.Delete(collection+"/x?dryRun=All"), c.Delete(collection+"/x")) {
				assert.NotContains(t, answer.Body, "annotations")
			}
		}
	}
	assert.Equal(t, []string{"web/x"}, projectsOf(s.Admin.In(scope.ForAllProjects()).Get(configMaps)))

	web.Create(clusterRoleBindings, binding("view", "User", "bob"))
	viewer := s.As("bob").InProject("web")
	assert.Equal(t, []string{"widgets.example.com"}, viewer.AwaitCode(http.StatusOK, harness.CRDs).Names())
	assert.Contains(t, viewer.Get("/apis").Body, "apiextensions.k8s.io")
	hiding := harness.WriteFile(t, "p.yaml", policyManifest("tidy", "{rules: [{group: apiextensions.k8s.io, resources: ['*'], contexts: [Platform]}]}"))
	assert.Contains(t, apiserver(t, "policy", "check", hiding).Stdout, "cannot plan a custom resource")
}

func TestAProjectAggregatesItsOwnRoles(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	web, neighbour := acme.Project("web"), acme.Project("neighbour")
	part := func(resource string) string {
		return fmt.Sprintf("{metadata: {name: %s, labels: {part: 'true'}}, rules: [{apiGroups: [''], resources: [%[1]s], verbs: [list]}]}", resource)
	}
	const sum = "{metadata: {name: sum}, aggregationRule: {clusterRoleSelectors: [{matchLabels: {part: 'true'}}]}}"
	neighbour.Create(clusterRoles, part("secrets"))
	s.Admin.Create(clusterRoles, part("secrets"))
	web.Create(clusterRoles, sum)
	web.Create(clusterRoleBindings, binding("sum", "User", "bob"))
	web.Create(clusterRoles, part("configmaps"))
	bob := s.As("bob").InProject("web")
	bob.AwaitCode(http.StatusOK, configMaps)
	bob.Want(http.StatusForbidden, http.MethodGet, secrets, "")

	plugin{t: t, kubeconfig: acme.Kubeconfig()}.run("create clone --from web")
	acme.InProject("clone").AwaitBody(clusterRoles+"/sum", "configmaps")

	web.Create(clusterRoles, "{metadata: {name: author}, rules: [{apiGroups: ['*'], resources: [clusterroles], verbs: [create]}]}")
	web.Create(clusterRoleBindings, binding("author", "User", "bob"))
	bob.Want(http.StatusForbidden, http.MethodPost, clusterRoles, strings.Replace(sum, "sum", "all", 1))

	web.Delete(clusterRoles + "/configmaps")
	bob.AwaitCode(http.StatusForbidden, configMaps)
}

// The library has the shape of Kubescape's: 66 policies, of which one takes its patterns from a parameter.
func TestAProjectTakesALibraryOfPolicies(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, ownAPIsOn)
	web := s.Organization("acme", "alice").Project("web")
	optedIn(s, web)
	web.Create(configMaps, "{metadata: {name: settings}, data: {registries: 'quay[.]io,ghcr[.]io'}}")
	for i := range 66 {
		expression := fmt.Sprintf("object.metadata.name != 'bad-%d'", i)
		if i == 0 {
			expression = "params.data.registries.split(',').exists(registry, object.metadata.annotations.image.matches('^' + registry + '/.*$'))"
		}
		web.Create(admissionConfig+"validatingadmissionpolicies", fmt.Sprintf(`{metadata: {name: c-%d}, spec: {paramKind: {apiVersion: v1, kind: ConfigMap}, validations: [{expression: %q}],
  matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [secrets], operations: [CREATE]}]}}}`, i, expression))
		web.Create(admissionConfig+"validatingadmissionpolicybindings",
			fmt.Sprintf("{metadata: {name: c-%d}, spec: {policyName: c-%[1]d, validationActions: [Deny], paramRef: {name: settings, parameterNotFoundAction: Deny}}}", i))
	}
	secret := func(name, image string) string {
		return fmt.Sprintf("metadata: {name: %s, annotations: {image: %s}}", name, image)
	}
	web.Create(secrets, secret("good", "ghcr.io/app"))
	assert.Contains(t, web.Want(http.StatusUnprocessableEntity, http.MethodPost, secrets, secret("other", "docker.io/app")).Body, "'c-0'")
	assert.Contains(t, web.Want(http.StatusUnprocessableEntity, http.MethodPost, secrets, secret("bad-65", "quay.io/app")).Body, "'c-65'")
}
