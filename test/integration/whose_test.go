package integration_test

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// archiveFlag returns --file with a new name.
func archiveFlag(t *testing.T) string { return " --file " + filepath.Join(t.TempDir(), "export.zip") }

// warns runs a command that must succeed, and returns its warnings.
func (p plugin) warns(line string) string {
	p.t.Helper()
	result := harness.Run(p.t, p.command(line))
	require.Zero(p.t, result.Code, "%s: %s", line, result.Stderr)
	return result.Stderr
}

func deleteProject(s *harness.Server, name string) {
	s.Admin.Delete(harness.Projects + "/" + name)
	s.Admin.AwaitCode(http.StatusNotFound, harness.Projects+"/"+name)
}

func TestAnArchiveGoesToAnotherOrganizationOnlyIfThatIsNamed(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	operator, exported, extracted := plugin{t: t, kubeconfig: s.Kubeconfig()}, archiveFlag(t), archiveFlag(t)
	s.Organization("acme", "alice").Project("web").Create(secrets, named("acmes"))
	operator.run("export web" + exported)
	backup := filepath.Join(t.TempDir(), "backup.zip")
	require.Zero(t, apiserver(t, "backup", "--data-dir", s.Dir, backup).Code)
	require.Zero(t, apiserver(t, strings.Fields("export --project web --backup "+backup+extracted)...).Code)
	deleteProject(s, "web")
	s.FreeName("web")
	others := s.Organization("other", "bob").Project("web")

	for _, file := range []string{exported, extracted} {
		assert.Contains(t, operator.fails("import web --namespace default"+file), "is in the organization other, and the archive is from the organization acme")
		assert.Contains(t, plugin{t: t, kubeconfig: s.As("bob").In(scope.ForOrganization("other")).Kubeconfig()}.fails("import new"+file), "add --organization other")
	}
	assert.Empty(t, others.Get(secrets).Names())

	assert.Contains(t, operator.warns("import web --organization other"+exported), `User "alice" is left out`)
	assert.Equal(t, []string{"acmes"}, others.Get(secrets).Names())
	s.As("alice").InProject("web").Want(http.StatusForbidden, http.MethodGet, secrets, "")

	// An organization's name can pass to another customer too.
	s.Admin.Delete(harness.Organizations + "/acme")
	s.Admin.AwaitCode(http.StatusNotFound, harness.Organizations+"/acme")
	s.Organization("acme", "carol").Project("shop")
	assert.Contains(t, operator.fails("import shop"+exported), "an earlier organization of that name")
}

func TestAnImportNeitherAddsNorRemovesAMember(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	web, alice, file := acme.Project("web"), plugin{t: t, kubeconfig: acme.Kubeconfig()}, archiveFlag(t)
	web.Create(roleBindings, binding("view", "Group", "contractors"))
	web.Create(roleBindings, `{metadata: {name: team}, roleRef: {kind: ClusterRole, name: edit},
subjects: [{kind: User, name: bob}, {kind: ServiceAccount, name: robot}, {kind: User, name: carol}]}`)
	alice.run("export web" + file)
	alice.run("remove-member bob")
	web.Delete(roleBindings + "/view-contractors")
	web.Patch(roleBindings+"/team", "subjects: [{kind: User, name: carol}, {kind: User, name: dave}]")
	subjects := func(c *harness.Client) (names []string) {
		var list rbacv1.RoleBindingList
		c.Get(roleBindings).Into(&list)
		for _, item := range list.Items {
			for _, subject := range item.Subjects {
				names = append(names, subject.Name)
			}
		}
		return names
	}

	said := alice.warns("import web --overwrite" + file)
	assert.Contains(t, said, `User "bob" is left out of the binding default/team`)
	assert.Contains(t, said, `Group "contractors" is left out`)
	assert.NotRegexp(t, `carol|alice`, said, "they are there already")
	assert.Equal(t, []string{"robot", "carol", "dave"}, subjects(web))

	assert.Contains(t, alice.warns("create clone --from web"), `User "dave" is left out`)
	assert.Equal(t, []string{"robot"}, subjects(acme.InProject("clone")))
	alice.run("import asked --with-members" + file)
	assert.Equal(t, []string{"bob", "robot", "carol", "contractors"}, subjects(acme.InProject("asked")))
}

func TestKindsAreNamedAsForKubectl(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.CRD("iam.miloapis.com", "ServiceAccount", "Namespaced", "")
	acme := s.Organization("acme", "alice")
	web, alice := acme.Project("web"), plugin{t: t, kubeconfig: acme.Kubeconfig()}
	const machines = "/apis/iam.miloapis.com/v1/namespaces/default/serviceaccounts"
	web.Create(machines, "{apiVersion: iam.miloapis.com/v1, kind: ServiceAccount, metadata: {name: machine}}")
	for _, collection := range []string{serviceAccounts, secrets, configMaps} {
		web.Create(collection, named("x"))
	}
	backup := filepath.Join(t.TempDir(), "backup.zip")
	require.Zero(t, apiserver(t, "backup", "--data-dir", s.Dir, backup).Code)

	const unknown = "does not have the kind secrtes"
	assert.Contains(t, alice.fails("export web --exclude secrtes"+archiveFlag(t)), unknown)
	assert.Contains(t, alice.fails("create clone --from web --exclude secrtes"), unknown)
	assert.Contains(t, apiserver(t, strings.Fields("export --project web --exclude secrtes --backup "+backup+archiveFlag(t))...).Stderr, unknown)

	assert.Contains(t, alice.run("copy web --to-name copied --exclude serviceaccounts,cm,leases"), "Apart from configmaps, leases.coordination.k8s.io, serviceaccounts, both")
	file := archiveFlag(t)
	require.Zero(t, apiserver(t, strings.Fields("export --project web --exclude serviceaccounts,cm --backup "+backup+file)...).Code)
	alice.run("import undone" + file)
	for _, project := range []*harness.Client{acme.InProject("copied"), acme.InProject("undone")} {
		assert.Equal(t, []string{"machine"}, project.Get(machines).Names())
		assert.Equal(t, []string{"x"}, project.Get(secrets).Names())
		assert.Empty(t, append(project.Get(serviceAccounts).Names(), project.Get(configMaps).Names()...))
	}
}

func TestAnOrganizationComesBackWithItsLabelsAndLimits(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme, operator, file := s.Organization("acme", "alice"), plugin{t: t, kubeconfig: s.Kubeconfig()}, archiveFlag(t)
	acme.Create(acmeBindings, binding("view", "Group", "auditors"))
	for _, name := range []string{"web", "db"} {
		acme.Project(name).Create(secrets, named(name))
	}
	s.Admin.Patch(harness.Organizations+"/acme", "{metadata: {annotations: {tenantplane.io/max-projects: '7'}}, spec: {type: Personal}}")
	s.Admin.Patch(harness.Projects+"/web", "metadata: {labels: {team: red}, annotations: {tenantplane.io/max-bytes: 1Gi}}")
	want := stateOf(t, acme.InProject("web"))
	assert.Contains(t, operator.run("export --organization acme"+file), "Organization acme and its 2 projects")

	// An owner can take a project back, but cannot set its limits.
	deleteProject(s, "web")
	alice := plugin{t: t, kubeconfig: acme.Kubeconfig()}
	assert.Contains(t, alice.warns("import web"+file), "comes without tenantplane.io/max-bytes=1Gi")
	assert.Equal(t, "red", acme.Get(harness.Projects + "/web").Object().Labels["team"])
	assert.Contains(t, alice.fails("import staging"+file), "add --from")
	alice.run("import staging --from db" + file)
	assert.Equal(t, []string{"db"}, acme.InProject("staging").Get(secrets).Names())

	s.Admin.Delete(harness.Organizations + "/acme")
	s.Admin.AwaitCode(http.StatusNotFound, harness.Organizations+"/acme")
	assert.Contains(t, operator.run("import --organization acme --dry-run"+file), "would be created")
	s.Admin.Want(http.StatusNotFound, http.MethodGet, harness.Organizations+"/acme", "")
	assert.Contains(t, operator.warns("import --organization acme --with-members"+file), "gets tenantplane.io/max-bytes=1Gi from the archive")
	organization := s.Admin.Get(harness.Organizations + "/acme")
	assert.Equal(t, "7", organization.Object().Annotations["tenantplane.io/max-projects"])
	assert.Equal(t, "Personal", organization.Field("spec", "type"))
	assert.Equal(t, "1Gi", acme.Get(harness.Projects + "/web").Object().Annotations["tenantplane.io/max-bytes"])
	assert.Equal(t, []string{"group:auditors", "user:alice"}, acme.Get(members).Names())
	assert.Equal(t, want, stateOf(t, acme.InProject("web")))
	assert.Equal(t, 3, strings.Count(operator.run("import --organization acme --with-members"+file), "0 created, 0 changed"))

	acme.Create(acmeBindings, binding("admin", "User", "carol"))
	assert.Contains(t, operator.fails("import --organization acme"+file), "may be another customer's")
}

func TestAMoveGoesNeitherToAStrangerNorToItself(t *testing.T) {
	t.Parallel()
	old, fresh := harness.Start(t), harness.Start(t)
	acme := old.Organization("acme", "alice")
	acme.Project("web").Create(secrets, named("key"))
	acme.Create(acmeBindings, `{metadata: {name: robot}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: "system:serviceaccount:web/default:robot"}]}`)
	taken := fresh.Organization("acme", "alice").Project("web")
	taken.Create(roleBindings, binding("admin", "User", "bob"))
	operator := plugin{t: t, kubeconfig: twoContexts(t, old.Admin, fresh.Admin)}
	const contexts = " --from-context old --to-context new"

	for _, what := range []string{"web", "web --with-members=false", "--organization acme"} {
		assert.Contains(t, operator.fails("copy "+what+contexts), `it gives a role to User "bob"`)
		assert.Contains(t, operator.fails("copy "+what+" --from-context old --to-context old"), "one and the same")
	}
	assert.Empty(t, taken.Get(secrets).Names())

	const renaming = "copy --organization acme --rename web=shop --overwrite" + contexts
	assert.Contains(t, operator.warns(renaming), "whose project will be called shop")
	acme.Patch(harness.Projects+"/web", "metadata: {labels: {team: red}}")
	assert.Contains(t, operator.warns(renaming), "Project shop exists, and lacks team=red")
}

func TestACustomerClonesWhatHasAStatusThatOnlyThePlatformWrites(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	widgets, acme := defineWidgets(s), s.Organization("acme", "alice")
	acme.Project("web").Create(widgets, "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}, spec: {size: 1}}")
	s.Admin.InProject("web").Patch(widgets+"/w/status", "status: {phase: Up}")

	assert.Contains(t, plugin{t: t, kubeconfig: acme.Kubeconfig()}.warns("create clone --from web"), "the status of widgets.example.com is not restored")
}
