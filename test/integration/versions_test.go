package integration_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestAVersionIsRolledOutToSomeProjects(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, enforcementOn)
	acme, widgets := s.Organization("acme", "alice"), defineWidgets(s)
	stable, beta := acme.Project("stable"), acme.Project("beta")
	s.Admin.Patch(harness.Projects+"/beta", "metadata: {labels: {tenantplane.io/tier: beta}}")
	stable.Create(widgets, widget("name: kept"))
	policies := harness.WriteFile(t, "v2.yaml", blocksOf(t, "docs/policy.md", "yaml")[1])
	assert.Regexp(t, `Project +widgets.example.com \(v2\) +disappears +1 of 2`, apiserver(t, "policy", "diff", policies, "--kubeconfig", s.Kubeconfig()).Stdout)
	newShell(t, s.Admin.Kubeconfig()).run("apply -f " + policies)
	s.Admin.AwaitBody("/discovery-policy", "widgets-v2-beta")

	const crd = harness.CRDs + "/widgets.example.com"
	s.Admin.With("Content-Type", "application/json-patch+json").Patch(crd, `[{op: replace, path: /spec/versions/0/storage, value: false},
  {op: add, path: /spec/versions/-, value: {name: v2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {secretPlan: {type: string}}}}}}]`)
	surfaces := map[string]string{
		"/apis": "example.com/v2", "/apis/example.com": "example.com/v2", "/openapi/v3": "example.com/v2", "/openapi/v2": "secretPlan", crd: "secretPlan", harness.CRDs: "secretPlan",
	}
	for path, sign := range surfaces {
		beta.AwaitBody(path, sign)
	}
	for path, sign := range surfaces {
		assert.NotContains(t, stable.Get(path).Body, sign, path)
	}
	assert.NotContains(t, stable.Get(crd).Body, `"v2"`)
	assert.NotContains(t, stable.Get("/openapi/v3/apis/example.com/v1").Body, "secretPlan")
	for project, want := range map[*harness.Client]string{stable: "v1", beta: "v2"} {
		assert.Equal(t, want, project.Get("/apis/example.com").Field("preferredVersion", "version"))
		_, lists, err := project.Kube().Discovery().ServerGroupsAndResources()
		require.NoError(t, err)
		first := slices.IndexFunc(lists, func(list *metav1.APIResourceList) bool { return strings.HasPrefix(list.GroupVersion, "example.com/") })
		assert.Equal(t, "example.com/"+want, lists[first].GroupVersion)
	}
	inV2 := strings.Replace(widgets, "/v1/", "/v2/", 1)
	beta.Get(inV2)
	for _, path := range []string{inV2, "/apis/example.com/v2", "/openapi/v3/apis/example.com/v2"} {
		stable.Want(http.StatusNotFound, http.MethodGet, path, "")
	}
	explain := func(flags ...string) string {
		return apiserver(t, append([]string{"policy", "explain", "widgets", "--kubeconfig", s.Kubeconfig(), "--project", "stable"}, flags...)...).Stdout
	}
	assert.Contains(t, explain(), "is visible in Project stable as v1, and hidden as v2")
	assert.Regexp(t, `(?s)is hidden in Project stable.*decides +widgets.example.com \(v2\)`, explain("--version", "v2"))

	// What the project has stays within its reach, though it is now stored in a version that the project is not shown.
	assert.Equal(t, "yes\n", newShell(t, stable.Kubeconfig()).run("auth can-i list widgets.example.com"))
	owner := plugin{t: t, kubeconfig: acme.Kubeconfig()}
	stable.Patch(widgets+"/kept", "metadata: {labels: {a: b}}")
	owner.run("create clone --from stable")
	acme.InProject("clone").Get(widgets + "/kept")
	before := time.Now().UTC().Format(time.RFC3339Nano)
	stable.Delete(widgets + "/kept")
	plugin{t: t, kubeconfig: stable.Kubeconfig()}.run("restore stable --yes --at " + before)
	stable.Get(widgets + "/kept")

	watch := stable.Watch(harness.CRDs + "?resourceVersion=" + stable.Get(harness.CRDs).List().ResourceVersion)
	s.Admin.Patch(harness.Projects+"/stable", "metadata: {labels: {tenantplane.io/tier: beta}}")
	assert.Equal(t, "ERROR", watch.Next().Type, "its client must list the CRDs again")
	stable.AwaitBody(crd, "secretPlan")
}
