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
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestUndoingAMistakeFromABackupWithHelm(t *testing.T) {
	t.Parallel()
	harness.Program(t, "helm")
	encryption := harness.EncryptWith(t, "key")
	s := harness.Start(t, harness.FilterOn, encryption)
	widgets := defineWidgets(s)
	a, neighbour := twoStrangers(s)
	s.Admin.Patch(harness.Projects+"/a", "metadata: {labels: {tenantplane.io/self-service-rbac: 'true'}}")
	a.AwaitBody("/apis", "rbac.authorization.k8s.io")
	kubeconfig, home := a.Kubeconfig(), t.TempDir()
	helm := func(line string) {
		command := exec.Command("helm", append(strings.Fields(line), "--namespace", "shop")...)
		command.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig, "HOME="+home)
		result := harness.Run(t, command)
		require.Zero(t, result.Code, result.Stderr)
	}
	helm("install app testdata/chart --create-namespace --set extra=true")
	a.Create(configMaps, named("deleted-before"))
	a.Delete(configMaps + "/deleted-before")
	a.Create(configMaps, named("untouched"))
	want := stateOf(t, a, strings.Replace(widgets, "namespaces/default/", "", 1))

	backup, file := filepath.Join(home, "backup.zip"), filepath.Join(home, "a.zip")
	require.Zero(t, apiserver(t, "backup", "--data-dir", s.Dir, backup).Code)
	a.Delete(namespaces + "/shop")
	a.AwaitCode(http.StatusNotFound, namespaces+"/shop")
	later := neighbour.Create(configMaps, named("later")).Body

	export := []string{"export", "--backup", backup, "--file", file, "--project"}
	assert.Regexp(t, `secrets "shop/.*--encryption-provider-config`, apiserver(t, append(export, "a")...).Stderr)
	assert.Contains(t, apiserver(t, append(export, "nope")...).Stderr, `no project "nope"`)
	exported := apiserver(t, append(export, "a", encryption)...)
	require.Zero(t, exported.Code, exported.Stderr)
	assert.Contains(t, exported.Stderr, "a backup lacks the objects that backends hold")
	assert.Contains(t, fileIn(t, file, "manifest.yaml"), "objects: 2\n  resource: configmaps")

	plugin{t: t, kubeconfig: kubeconfig}.run("import a --namespace shop --file " + file)
	assert.Equal(t, want, stateOf(t, a, strings.Replace(widgets, "namespaces/default/", "", 1)))
	helm("upgrade app testdata/chart --reset-values --set size=2")
	assert.Equal(t, "map[size:2]", a.Get(namespaces+"/shop/configmaps/app").Field("data"), "the upgrade must own, and so remove, the old key")
	assert.Equal(t, later, neighbour.Get(configMaps+"/later").Body)
}

// twoContexts returns a kubeconfig with the contexts old and new.
func twoContexts(t *testing.T, from, to *harness.Client) string {
	merged := clientcmdapi.NewConfig()
	for name, c := range map[string]*harness.Client{"old": from, "new": to} {
		config, err := clientcmd.LoadFromFile(c.Kubeconfig())
		require.NoError(t, err)
		merged.Clusters[name], merged.AuthInfos[name] = config.Clusters["test"], config.AuthInfos["test"]
		merged.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(*merged, path))
	return path
}

// Release 1 stands in for any server that has only the Kubernetes API.
func TestMovingAnOrganization(t *testing.T) {
	t.Parallel()
	old, fresh := harness.New(t, harness.FilterOn), harness.Start(t)
	old.Program = harness.Release(t, 1)
	old.Start()
	defineWidgets(fresh)
	widgets, acme := defineWidgets(old), old.Organization("acme", "alice")
	old.Admin.Patch(harness.Organizations+"/acme", "{metadata: {annotations: {kubernetes.io/display-name: Acme}}, spec: {type: Personal}}")
	acme.Create(acmeBindings, binding("view", "Group", "auditors"))
	for _, name := range []string{"web", "db"} {
		project := acme.Project(name)
		secretKind.create(project, "key", "", ownerKind{apiVersion: "example.com/v1", kind: "Widget", path: widgets}.create(project, "w", ""))
		project.Create(roleBindings, binding("edit", "User", "bob"))
	}
	old.Admin.Patch(harness.Projects+"/web", "metadata: {labels: {tenantplane.io/tier: gold}}")

	operator := plugin{t: t, kubeconfig: twoContexts(t, old.Admin, fresh.Admin)}
	const move = "copy --organization acme --from-context old --to-context new"
	assert.Contains(t, operator.run(move+" --dry-run"), "would be created")
	assert.Contains(t, operator.fails(move+" --token x"), "--token cannot be used here")

	old.Organization("namesake", "alice").Project("secrets")
	strangers := fresh.Organization("namesake", "carol")
	for _, what := range []string{"--organization namesake", "secrets"} {
		assert.Contains(t, operator.fails("copy "+what+" --from-context old --to-context new"), `gives a role to User "carol"`)
	}
	assert.Empty(t, strangers.Get(harness.Projects).Names())

	result := harness.Run(t, operator.command(move))
	require.Zero(t, result.Code, result.Stderr)
	assert.Contains(t, result.Stderr, "kinds that its discovery hides may be missing")
	assert.Equal(t, 3, strings.Count(result.Stdout, "Both sides have the same"))

	moved := fresh.As("alice").In(scope.ForOrganization("acme"))
	assert.Equal(t, []string{"group:auditors", "user:alice", "user:bob"}, moved.Get(members).Names())
	assert.Equal(t, "gold", moved.Get(harness.Projects + "/web").Object().Labels["tenantplane.io/tier"])
	assert.Equal(t, "Personal", fresh.Admin.Get(harness.Organizations+"/acme").Field("spec", "type"))
	assert.Equal(t, moved.InProject("db").Get(widgets+"/w").Object().UID, fresh.As("bob").InProject("db").Get(secrets + "/key").Object().OwnerReferences[0].UID)

	acme.InProject("web").Delete(roleBindings + "/edit-bob")
	assert.Contains(t, operator.fails("copy web --from-context old --to-context new"), `gives a role to User "bob"`)
	assert.Contains(t, operator.fails("copy web --from-context old --to-context new --to-organization acme"), `"default/edit-bob" is only in the target`)
}

func TestTemplates(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, enforcementOn)
	s.CRD("example.com", "Gadget", "Cluster", "")
	s.Admin.Create(plans, "{apiVersion: tenantplane.io/v1alpha1, kind: Plan, metadata: {name: starter}, spec: {template: blueprint}}")
	acme, ours := s.Organization("acme", "alice"), s.Organization("ours", "carol")
	s.Admin.Patch(harness.Organizations+"/acme", onPlan("starter"))
	assert.Contains(t, acme.Want(http.StatusForbidden, http.MethodPost, harness.Projects, harness.Manifest("Project", "blueprint")).Body, "kept for the platform")

	acme.Create(harness.Projects, harness.Manifest("Project", "early"))
	assert.Contains(t, acme.AwaitBody(harness.Projects+"/early", "TemplateFailed").Body, "cannot apply the template blueprint")
	acme.Delete(harness.Projects + "/early")

	template := s.Admin.In(scope.ForOrganization("ours")).Project("blueprint")
	s.Admin.Patch(harness.Projects+"/blueprint", asTemplate)
	secretKind.create(template, "key", "", gadgetKind.create(template, "gadget", ""))
	template.Patch(gadgetKind.path+"/gadget/status", "status: {phase: Done}")
	template.Create(roleBindings, binding("view", "ServiceAccount", "robot"))
	for i := range 150 {
		template.Create(configMaps, named(fmt.Sprint("o", i)))
	}
	want := stateOf(t, template, gadgetKind.path)
	check := func(project *harness.Client) {
		got := stateOf(t, project, gadgetKind.path)
		const creators = "clusterrolebindings <nil> tenantplane:owner"
		assert.Regexp(t, `^\[map\[[^]]*name:alice\]\]$`, fmt.Sprint(got[creators]["subjects"]))
		delete(got, creators)
		assert.Equal(t, want, got)
	}
	check(acme.Project("first"))

	acme.Create(harness.Projects, harness.Manifest("Project", "second"))
	s.Admin.In(scope.ForAllProjects()).AwaitBody(configMaps, `project":"second"`)
	s.Kill()
	s.Start()
	check(acme.InProject("second"))
	assert.Empty(t, ours.Project("plain").Get(configMaps).Names())

	s.Admin.Patch(plans+"/starter", "spec: {limits: {objects: {configmaps: 10}}}")
	acme.AwaitBody(usages+"/first", `"objectsLimit":10,`)
	acme.Create(harness.Projects, harness.Manifest("Project", "late"))
	acme.AwaitBody(harness.Projects+"/late", "would pass the limit of 10")
	s.Admin.Patch(plans+"/starter", "spec: {limits: null}")
	acme.AwaitBody(harness.Projects+"/late", "Project is ready")
}
