package integration_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// shell runs the real kubectl, with the plugin on its PATH, as one user.
type shell struct {
	t                *testing.T
	kubeconfig, home string
}

func newShell(t *testing.T, kubeconfig string) shell {
	harness.Program(t, "kubectl")
	return shell{t: t, kubeconfig: kubeconfig, home: t.TempDir()}
}

// try returns both of the command's streams, and its exit code.
func (s shell) try(line, input string) (output string, code int) {
	command := exec.Command("kubectl", strings.Fields(line)...)
	command.Stdin = strings.NewReader(input)
	command.Env = append(os.Environ(), "KUBECONFIG="+s.kubeconfig, "HOME="+s.home, "KUBECTL_APPLYSET=true",
		"PATH="+filepath.Dir(harness.Binary(s.t, "cmd/kubectl-project"))+":"+os.Getenv("PATH"))
	result := harness.Run(s.t, command)
	return result.Stdout + result.Stderr, result.Code
}

func (s shell) pipe(input, line string) string {
	s.t.Helper()
	output, code := s.try(line, input)
	require.Zero(s.t, code, "kubectl %s: %s", line, output)
	return output
}

func (s shell) run(line string) string {
	s.t.Helper()
	return s.pipe("", line)
}

func (s shell) fails(line string) string {
	s.t.Helper()
	output, code := s.try(line, "")
	require.NotZero(s.t, code, "kubectl %s: %s", line, output)
	return output
}

func (s shell) eventually(line string) {
	s.t.Helper()
	harness.Until(s.t, "kubectl "+line, func() bool {
		_, code := s.try(line, "")
		return code == 0
	})
}

// TestAnOperatorLooksAfterACustomer follows docs/service.md.
func TestAnOperatorLooksAfterACustomer(t *testing.T) {
	t.Parallel()
	issuer := harness.StartIssuer(t)
	s := harness.Start(t, append(issuer.Flags(), harness.FilterOn)...)
	operator := newShell(t, s.Admin.Kubeconfig())
	ann, ben := newShell(t, issuer.Kubeconfig(s, "ann@example.com")), newShell(t, issuer.Kubeconfig(s, "ben@example.com", "support"))

	operator.pipe(`---
{apiVersion: tenantplane.io/v1alpha1, kind: Plan, metadata: {name: free}, spec: {limits: {projects: 1, bytes: 10Mi, objects: {secrets: 2}}}}
---
{apiVersion: tenantplane.io/v1alpha1, kind: Plan, metadata: {name: team}, spec: {limits: {projects: 20, bytes: 200Mi, objects: {secrets: 500}}}}
---
{apiVersion: resourcemanager.miloapis.com/v1alpha1, kind: Organization, metadata: {name: acme, labels: {tenantplane.io/plan: free}}}`, "apply -f -")
	operator.run("project grant owner user ann@example.com --organization acme")

	assert.Regexp(t, `acme +tenantplane:owner`, ann.run("project organizations"))
	ann.run("project create web --organization acme")
	assert.Regexp(t, `web +acme +Ready`, ann.run("project list"))
	assert.Equal(t, "Now using Project web.\n", ann.run("project use web"))

	assert.Equal(t, "You have no projects.\n", ben.run("project list"))
	ann.run("project grant edit user ben@example.com")
	assert.Regexp(t, `web +acme +Ready`, ben.run("project list"))
	assert.Equal(t, "Now using Project web.\n", ben.run("project use web"))
	assert.Regexp(t, `User +ben@example.com +edit in Project web`, ann.run("project members"))

	ben.run("create secret generic first")
	ben.run("create secret generic second")
	assert.Contains(t, ben.fails("create secret generic third"), "limit of 2 secrets (tenantplane.io/max-objects-per-kind, set by the plan free), with 2 in use")
	assert.Regexp(t, `web +free +secrets +2 +2`, ben.run("project usage"))
	assert.Contains(t, ann.fails("project create shop --organization acme"), "set by the plan free")

	operator.run("label organization acme tenantplane.io/plan=team --overwrite")
	ben.eventually("create secret generic third")
	assert.Regexp(t, `web +team +secrets +3 +500 +acme`, ben.run("project usage"))
	assert.Regexp(t, `PLAN\nweb +acme .* team\n`, operator.run("get projects"))
	assert.Regexp(t, `PLAN\nweb +acme .* team\n`, operator.run("project list"))
	assert.Regexp(t, `ORGANIZATION\nweb +team .* acme\n`, operator.run("get usages"))

	operator.run("project suspend web --reason Billing")
	assert.Contains(t, ben.fails("create secret generic fourth"), "Project web is suspended (Billing)")
	assert.Regexp(t, `web +acme +Suspended`, ben.run("project list"))
	assert.Contains(t, ben.fails("auth can-i create secrets"), "no")
	ben.run("delete secret first")
	assert.Equal(t, "Project web is resumed. It was suspended for Billing.\n", operator.run("project resume web"))
	ben.run("create secret generic fourth")

	taken := harness.FromKubeconfig(t, harness.WriteFile(t, "ci", plugin{t: t, kubeconfig: ann.kubeconfig}.run("kubeconfig ci --role edit")))
	ann.run("project grant view group support")
	removed := ann.run("project remove-member ben@example.com")
	for _, text := range []string{"Revoked edit in Project web.", "kubectl project rotate ci --project web -n default", `is in the group "support"`} {
		assert.Contains(t, removed, text)
	}
	ben.fails("get secrets")
	ben.run("get configmaps")
	ann.run("project revoke view group support")
	assert.Equal(t, "You have no projects.\n", ben.run("project list"))

	stream := taken.Watch(configMaps)
	ann.run("project rotate ci")
	assert.Empty(t, stream.Rest())
	taken.AwaitCode(http.StatusUnauthorized, secrets)
	s.As(strings.TrimSpace(ann.run("create token ci"))).InProject("web").Get(secrets)
}

func TestKubectlWorksForATenant(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	acme := s.Organization("acme", "alice")
	manifest := harness.Manifest("Project", "web")
	inAcme := newShell(t, acme.Kubeconfig())
	inAcme.pipe(manifest, "create -f -")
	web := acme.InProject("web")
	web.Create(clusterRoleBindings, binding("edit", "User", "bob"))
	alice, bob := newShell(t, web.Kubeconfig()), newShell(t, s.As("bob").InProject("web").Kubeconfig())

	for _, user := range []shell{alice, bob} {
		assert.Contains(t, user.run("describe namespace default"), "Active")
	}
	for _, path := range []string{"/api/v1/namespaces/default/pods", "/api/v1/services", "/apis/apps/v1/deployments"} {
		web.Want(http.StatusNotFound, http.MethodGet, path, "")
		s.As("carol").InProject("web").Want(http.StatusForbidden, http.MethodGet, path, "")
		s.As("").InProject("web").Want(http.StatusForbidden, http.MethodGet, path, "")
	}

	configMap := func(name string) string {
		return fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, labels: {app: x}}}\n", name)
	}
	for _, prune := range []string{"-l app=x --prune-allowlist=core/v1/ConfigMap", "--applyset=set -n default"} {
		alice.pipe(configMap("kept")+configMap("pruned"), "apply -f - --prune "+prune)
		assert.Contains(t, alice.pipe(configMap("kept"), "apply -f - --prune "+prune), "configmap/pruned pruned")
	}

	s.Admin.Patch(harness.Projects+"/web", "metadata: {labels: {tenantplane.io/tier: gold}, annotations: {tenantplane.io/max-bytes: 1Gi}}")
	before := acme.Get(harness.Projects + "/web").Object()
	inAcme.pipe(strings.Replace(manifest, "metadata: {", "metadata: {labels: {team: a}, ", 1), "replace -f -")
	after := acme.Get(harness.Projects + "/web").Object()
	before.Labels["team"] = "a"
	assert.Equal(t, []any{before.Labels, before.Annotations, before.Finalizers, before.OwnerReferences}, []any{after.Labels, after.Annotations, after.Finalizers, after.OwnerReferences})

	operator := newShell(t, s.Admin.InProject("web").Kubeconfig())
	for _, test := range []struct {
		user           shell
		question, want string
	}{
		{alice, "create customresourcedefinitions", "no"}, {alice, "create customresourcedefinitions.apiextensions.k8s.io", "no"},
		{operator, "create crd", "no"}, {alice, "list customresourcedefinitions", "yes"}, {alice, "get pods", "no"},
		{alice, "create rolebindings", "yes"}, {bob, "create rolebindings", "no"}, {bob, "create secrets", "yes"},
		{inAcme, "create roles -n default", "no"}, {inAcme, "create roles -n organization-acme", "yes"},
	} {
		answer, _ := test.user.try("auth can-i "+test.question, "")
		assert.Regexp(t, `^`+test.want, answer, test.question)
	}

	everywhere := newShell(t, s.Admin.In(scope.ForAllProjects()).Kubeconfig())
	assert.Regexp(t, `NAME +STATUS +AGE +PROJECT\ndefault +Active +\w+ +web`, everywhere.run("get namespaces"))
	tables := s.Admin.In(scope.ForAllProjects()).With("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io")
	assert.Regexp(t, `^{"type":"ADDED".*"name":"Project".*"cells":\["default","Active","\w+","web"\],"object":null`,
		tables.Get(namespaces+"?watch=true&timeoutSeconds=1&includeObject=None").Body)

	web.Create(configMaps, held("blocker"))
	acme.Delete(harness.Projects + "/web")
	acme.AwaitBody(harness.Projects+"/web", "blocker")
	assert.Regexp(t, `web +acme .* Terminating`, inAcme.run("get projects"))
}
