package integration_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/discovery/cached/disk"

	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyset"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestTheLeaseOutage(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	acme := s.Organization("acme", "alice")
	project, file, cacheDir := acme.Project("a"), harness.WriteFile(t, "tidy.yaml", hideLeases), t.TempDir()
	acme.Project("b")
	// As kubectl does once its cache is old: a new process, revalidating against the same disk.
	seesLeases := func() bool {
		client, err := disk.NewCachedDiscoveryClientForConfig(project.Config, cacheDir+"/discovery", cacheDir+"/http", 0)
		require.NoError(t, err)
		_, err = client.ServerResourcesForGroupVersion("coordination.k8s.io/v1")
		return err == nil
	}
	require.True(t, seesLeases())

	check := apiserver(t, "policy", "check", file)
	assert.Equal(t, 1, check.Code)
	assert.Contains(t, check.Stdout, "leader election")
	diff := apiserver(t, "policy", "diff", file, "--kubeconfig", s.Kubeconfig())
	assert.Equal(t, 1, diff.Code)
	assert.Regexp(t, `Project +leases.coordination.k8s.io +disappears +2 of 2`, diff.Stdout)

	for _, query := range []string{"?dryRun=All", ""} {
		assert.Contains(t, s.Admin.Create(harness.Policies+query, hideLeases).Header.Get("Warning"), "leader election")
	}
	project.AwaitWithout("/apis", "coordination.k8s.io")
	require.False(t, seesLeases())
	explain := apiserver(t, "policy", "explain", "leases", "--project", "a", "--kubeconfig", s.Kubeconfig())
	assert.Equal(t, 1, explain.Code)
	assert.Regexp(t, `(?s)is hidden in Project a.*decides.*policy tidy \(API object\).*overruled.*policy default \(shipped\)`, explain.Stdout)

	s.Admin.Delete(harness.Policies + "/tidy")
	project.AwaitBody("/apis", "coordination.k8s.io")
	assert.True(t, seesLeases())
}

func TestPolicyCommandsWithNoServer(t *testing.T) {
	t.Parallel()
	rule := func(rule string) string {
		return harness.WriteFile(t, "p.yaml", policyManifest("p", "{rules: ["+rule+"]}"))
	}
	beta := harness.WriteFile(t, "beta.yaml", policyManifest("beta",
		"{projectSelector: {matchLabels: {tier: beta}}, rules: [{group: rbac.authorization.k8s.io, resources: [roles], contexts: [Project]}]}"))
	acknowledged := harness.WriteFile(t, "p.yaml", strings.Replace(hideLeases, "name: tidy", "name: tidy, annotations: {tenantplane.io/acknowledge-hidden: leases}", 1))
	for _, test := range []struct {
		args []string
		code int
		want string
	}{
		{[]string{"check", harness.Root("config/discovery")}, 0, "No findings"},
		{[]string{"check", acknowledged}, 0, "No findings"},
		{[]string{"check", rule("{group: coordination.k8s.io, resources: [Leases], contexts: [Project]}")}, 1, `did you mean "leases"`},
		{[]string{"check", rule("{group: example.com, resources: [widgets], contexts: [Project]}")}, 0, "Warning .* no known resource"},
		{[]string{"check", rule("{group: '*', resources: ['*'], contexts: [Platform]}")}, 1, "(?s)leader election.*access reviews.*Events.*Namespaces"},
		{[]string{"check", rule("{resources: [secrets], context: [User]}")}, 1, `p.yaml:4: unknown field "spec.rules\[0\].context"`},
		{[]string{"check"}, 2, "usage"},
		{[]string{"check", beta + ".missing"}, 2, "no such file"},
		{[]string{"chekc"}, 2, "unknown command"},
		{[]string{"explain", "leases", "--project=a", "--organization=b"}, 2, "none of the others"},
		{[]string{"explain", "leases", "--project=a"}, 0, "With no --kubeconfig"},
		{[]string{"diff", beta}, 1, "roles.rbac.authorization.k8s.io +appears +tier=beta"},
		{[]string{"diff", "--from", beta}, 1, "disappears +tier=beta"},
		{[]string{"diff", "--from", beta, beta}, 0, "No change"},
		{[]string{"explain", "roles", "--labels", "tier=beta", "--discovery-policy", beta}, 0, "is visible"},
		{[]string{"explain", "projects"}, 1, "never served"},
		{[]string{"explain", "leaes"}, 2, "did you mean leases.coordination.k8s.io"},
	} {
		result := apiserver(t, append([]string{"policy"}, test.args...)...)
		assert.Equal(t, test.code, result.Code, test.args)
		assert.Regexp(t, test.want, result.Stdout+result.Stderr, test.args)
		if test.code != 2 {
			assert.True(t, json.Valid([]byte(apiserver(t, append([]string{"policy", "-o", "json"}, test.args...)...).Stdout)), test.args)
		}
	}
}

func TestPolicyFilesReload(t *testing.T) {
	t.Parallel()
	// Laid out, and swapped, as the kubelet does a ConfigMap.
	dir, generation := t.TempDir(), 0
	mount := func(content string) {
		generation++
		data := filepath.Join(dir, fmt.Sprint("..", generation))
		require.NoError(t, os.Mkdir(data, 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(data, "policy.yaml"), []byte(content), 0o600))
		require.NoError(t, os.Symlink(data, filepath.Join(dir, "..data_tmp")))
		require.NoError(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	}
	mount(hideLeases)
	require.NoError(t, os.Symlink("..data/policy.yaml", filepath.Join(dir, "policy.yaml")))
	s := harness.Start(t, harness.FilterOn, "--discovery-policy", dir)
	project := s.Organization("acme", "alice").Project("a")
	assert.Contains(t, s.Logs(), "leader election")
	assert.Contains(t, apiserver(t, "policy", "explain", "leases", "--kubeconfig", s.Kubeconfig()).Stdout, filepath.Join(dir, "policy.yaml"))

	mount(strings.ReplaceAll(hideLeases, "[Platform]", "[Nowhere, Anywhere]"))
	s.Admin.AwaitBody("/metrics", "tenantplane_policy_reload_failures_total 1")
	assert.NotContains(t, project.Get("/apis").Body, "coordination.k8s.io")

	mount("")
	project.AwaitBody("/apis", "coordination.k8s.io")
	require.Len(t, s.Errors(), 1)
	assert.Contains(t, s.Errors()[0], "Anywhere")
	assert.InDelta(t, 1, s.Admin.Metric("tenantplane_policy_files_valid"), 0)
}

func TestSellingAnAPIToSomeProjects(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	acme := s.Organization("acme", "alice")
	a, b := acme.Project("a"), acme.Project("b")
	s.CRD("example.com", "Widget", "Cluster", "Platform")
	s.Admin.Create(harness.Policies, policyManifest("beta",
		"{projectSelector: {matchLabels: {tier: beta}}, rules: [{group: example.com, resources: [widgets], contexts: [Project]}]}"))
	s.Admin.AwaitBody(harness.Policies+"/beta", "AllMatch")

	s.Admin.Patch(harness.Projects+"/a", "metadata: {labels: {tier: beta, tenantplane.io/self-service-rbac: 'true'}}")
	a.AwaitBody("/apis", "example.com")
	assert.Contains(t, a.Get("/apis").Body, "rbac.authorization.k8s.io")
	assert.NotContains(t, b.Get("/apis").Body, "example.com")

	acme.Patch(harness.Projects+"/b", "metadata: {labels: {team: blue}}")
	for _, metadata := range []string{"labels: {tier: beta}", "labels: {tenantplane.io/anything: x}", "annotations: {tenantplane.io/max-bytes: 1Ti}"} {
		acme.Want(http.StatusForbidden, http.MethodPatch, harness.Projects+"/b", "metadata: {"+metadata+"}")
		acme.Want(http.StatusForbidden, http.MethodPost, harness.Projects, strings.Replace(harness.Manifest("Project", "c"), "{name:", "{"+metadata+", name:", 1))
	}
	acme.Want(http.StatusForbidden, http.MethodPatch, harness.Projects+"/a", "metadata: {labels: {tier: null}}")

	annotate := func(value string) harness.Response {
		return s.Admin.Patch(harness.CRDs+"/widgets.example.com", "metadata: {annotations: {discovery.miloapis.com/parent-contexts: "+value+"}}")
	}
	assert.Contains(t, annotate("Projects").Header.Get("Warning"), "is ignored")
	annotate("Project")
	b.AwaitBody("/apis", "example.com")
}

func TestPolicyStatusNamesRulesWithNoEffect(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	s.Admin.Create(harness.Policies, policyManifest("a", "{rules: [{resources: [secrets], contexts: [Project]}]}"))
	s.Admin.Create(harness.Policies, policyManifest("b",
		"{rules: [{resources: [secrets], contexts: [User]}, {group: example.com, resources: [widgets], contexts: [User]}]}"))
	s.Admin.AwaitBody(harness.Policies+"/b", `spec.rules[0]: \"secrets\" in group \"\" is overruled by spec.rules[0] of policy a`)
	s.Admin.AwaitBody(harness.Policies+"/b", `spec.rules[1]: \"widgets\" in group \"example.com\" matches nothing`)
	defineWidgets(s)
	s.Admin.AwaitWithout(harness.Policies+"/b", "matches nothing")

	s.Admin.Want(http.StatusUnprocessableEntity, http.MethodPost, harness.Policies,
		policyManifest("c", "{rules: [], projectSelector: {matchExpressions: [{key: a, operator: Near}]}}"))
	s.As("alice").Want(http.StatusForbidden, http.MethodGet, policyset.Path, "")
}

func TestHiddenResourcesWarnAndThenAreRefused(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	acme := s.Organization("acme", "alice")
	project := acme.Project("a")
	s.Admin.Create(harness.Policies, policyManifest("unlucky", `{projectSelector: {matchLabels: {unlucky: "yes"}},
  rules: [{group: "*", resources: ["*"], contexts: [Platform]}]}`))
	relabel := func(value string) { s.Admin.Patch(harness.Projects+"/a", "metadata: {labels: {unlucky: '"+value+"'}}") }
	relabel("yes")
	project.AwaitWithout("/apis", "coordination.k8s.io")

	assert.Contains(t, project.Create(leases, named("x")).Header.Get("Warning"), "leases.coordination.k8s.io is hidden")
	project.Want(http.StatusNotFound, http.MethodGet, "/apis/made.up/v1/things", "")
	assert.InDelta(t, 1, s.Admin.Metric("tenantplane_hidden_requests_total", `context="Project"`, `resource="leases"`), 0)
	assert.InDelta(t, 1, s.Admin.Metric("tenantplane_hidden_requests_total"), 0, "a made-up name makes no series")

	relabel("no")
	s.Kill()
	s.Start(enforcementOn)
	watch, exempt := project.Watch(leases), project.Watch(clusterRoles)
	assert.Equal(t, "ADDED x", watch.Next().String())
	relabel("yes")
	assert.Empty(t, watch.Rest())
	project.Want(http.StatusNotFound, http.MethodGet, leases+"/x", "")

	assert.Empty(t, project.Create(clusterRoles, named("r")).Header.Get("Warning"))
	assert.Equal(t, "ADDED r", exempt.Next().String())
	project.Create(whoAmI, "{}")
	project.Create("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", "spec: {namespace: default}")
	project.Get(harness.CRDs)

	acme.Delete(harness.Projects + "/a")
	acme.AwaitCode(http.StatusNotFound, harness.Projects+"/a")
}

func TestAFileAndAnObjectAreRefusedAlike(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	for field, spec := range map[string]string{
		"spec.rules[0].group":        `{rules: [{group: "example.com ", resources: [widgets], contexts: [Project]}]}`,
		"spec.rules[1].group":        `{rules: [{resources: [a], contexts: [User]}, {group: "ex\u200bample.com", resources: [widgets], contexts: [Project]}]}`,
		"spec.rules[0].resources[0]": `{rules: [{resources: [""], contexts: [Project]}]}`,
		"spec.rules[0].resources[1]": `{rules: [{resources: [secrets, "config maps"], contexts: [Project]}]}`,
		"spec.rules[0].contexts[0]":  `{rules: [{resources: [secrets], contexts: [Team]}]}`,
		"spec.projectSelector":       `{projectSelector: {matchExpressions: [{key: plan, operator: Near}]}, rules: []}`,
	} {
		manifest := policyManifest("bad", spec)
		assert.Contains(t, s.Admin.Want(http.StatusUnprocessableEntity, http.MethodPost, harness.Policies, manifest).Body, field)
		checked := apiserver(t, "policy", "check", harness.WriteFile(t, "bad.yaml", manifest))
		assert.Equal(t, 1, checked.Code, field)
		assert.Contains(t, checked.Stdout+checked.Stderr, field)
	}
}
