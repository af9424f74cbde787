package integration_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// now names this moment, exactly.
func now(c *harness.Client) string {
	return tenantplane.RevisionPrefix + c.Get(namespaces).List().ResourceVersion
}

// identitiesOf is stateOf, with the UIDs and creation times that a copy would not keep.
func identitiesOf(t *testing.T, c *harness.Client, collections ...string) map[string]map[string]any {
	state := stateOf(t, c, collections...)
	for _, collection := range append(collections, namespaces, "/api/v1/configmaps", "/api/v1/secrets", "/api/v1/serviceaccounts", clusterRoles) {
		for _, item := range c.Get(collection).List().Items {
			state[string(item.UID)] = map[string]any{"name": item.Name, "created": item.CreationTimestamp.Unix()}
		}
	}
	return state
}

func TestARestorePutsEverythingBackAndCanBeUndone(t *testing.T) {
	t.Parallel()
	onBothDatabases(t, func(t *testing.T, flags ...string) {
		s := harness.Start(t, flags...)
		widgets, acme := defineWidgets(s), s.Organization("acme", "alice")
		s.CRD("example.com", "Gadget", "Cluster", "")
		letProjectsWriteStatus(t, s, "widgets")
		letProjectsWriteStatus(t, s, "gadgets")
		alice, custom := plugin{t: t, kubeconfig: acme.Kubeconfig()}, []string{widgets, gadgetKind.path}
		for seed := range uint64(2) {
			name := fmt.Sprint("p", seed)
			project := acme.Project(name)
			fillAtRandom(rand.New(rand.NewPCG(2026, seed)), project, widgets)
			want, before := identitiesOf(t, project, custom...), now(project)

			// Everything goes, cycles of owners included, and one name is used again.
			for _, collection := range append([]string{configMaps, secrets, serviceAccounts, clusterRoles}, custom...) {
				for _, object := range project.Get(collection).Names() {
					project.Do(http.MethodPatch, collection+"/"+object, release)
				}
				project.Delete(collection)
				harness.Until(t, collection+" to go", func() bool { return len(project.Get(collection).Names()) == 0 })
			}
			project.Delete(namespaces + "/team")
			project.AwaitCode(http.StatusNotFound, namespaces+"/team")
			for i := range 30 {
				project.Create(configMaps, named(fmt.Sprint("o", i)))
			}
			wrecked := identitiesOf(t, project, custom...)

			line := "restore " + name + " --at " + before + " --prune --access"
			assert.Regexp(t, `(?s)create +namespaces team.*replace +configmaps.*delete +configmaps.*This would create`, alice.run(line+" --dry-run"))
			assert.Contains(t, alice.fails(line), "nothing was changed")
			require.Equal(t, wrecked, identitiesOf(t, project, custom...))

			assert.Contains(t, alice.run(line+" --yes"), "do not come back")
			awaitGarbageCollection(project)
			require.Equal(t, want, identitiesOf(t, project, custom...), "seed %d", seed)
			assert.Contains(t, alice.run(line+" --yes"), "nothing to put back")
			entry := activityOf(project, "verb=restore")[0]
			team := activityOf(project, "verb=create,target.name=team")[1]
			assert.Equal(t, []string{"alice", entry.Target.Name}, []string{team.Actor.Name, team.Restore})

			for _, collection := range append([]string{configMaps, secrets, serviceAccounts, clusterRoles}, custom...) {
				for _, object := range project.Get(collection).Names() {
					project.Patch(collection+"/"+object, release)
				}
			}
			alice.run("restore " + name + " --prune --access --yes --at " + entry.Name)
			project.AwaitCode(http.StatusNotFound, namespaces+"/team")
			require.Equal(t, wrecked, identitiesOf(t, project, custom...), "seed %d, undone", seed)
		}
	})
}

func TestARestoreTakesOnlyWhatIsAskedFor(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.addGizmo("g", "v1", 1)
	s.Patch(shopsGizmos+"/g/status", "status: {phase: Up}")
	secretKind.create(s.Client, "child", "", configMapKind.create(s.Client, "parent", ""))
	s.Create(configMaps, "{metadata: {name: other}, data: {v: old}}")
	token := accountToken(s.Client, "robot", "view")
	s.Create(clusterRoleBindings, binding("edit", "User", "bob"))
	line := "restore web --yes --at " + now(s.Client)
	for _, path := range []string{
		namespaces + "/shop", harness.CRDs + "/gizmos.tenant.example", configMaps + "/parent", serviceAccounts + "/robot", clusterRoleBindings + "/edit-bob",
	} {
		s.Delete(path)
		s.AwaitCode(http.StatusNotFound, path)
	}
	s.AwaitCode(http.StatusNotFound, secrets+"/child")
	s.Patch(configMaps+"/other", "data: {v: new}")
	s.Create(configMaps, named("newer"))

	for slip, refusal := range map[string]string{
		" --kind gizmoz": "no kind named", " --name g": "needs a kind", " -n shpo": "no such object", " --kind leases": "no old values",
		" --at 20": "not understood", " --at 2026-01-02T03:04": "zone", " --at 2999-01-01T00:00:00Z": "future", " --at 1000d": "only since",
	} {
		assert.Contains(t, s.owner.fails(line+slip), refusal)
	}
	assert.Contains(t, s.owner.run(line+" --dry-run --kind cm --name other"), "update 1")
	assert.Contains(t, harness.Run(t, s.owner.command(line+" --kind secret")).Stdout, "its owner, ConfigMap parent, is gone")

	s.owner.run(line + " --kind gizmos --name g")
	assert.Equal(t, "Up", s.Get(shopsGizmos+"/g").Field("status", "phase"), "its namespace and its definition come with it")
	assert.Equal(t, "new", s.Get(configMaps+"/other").Field("data", "v"))

	s.Create(configMaps, named("parent"))
	assert.Regexp(t, `(?s)skip +serviceaccounts default/robot .*--access.*skip +configmaps default/newer .*--prune`, s.owner.run(line))
	awaitGarbageCollection(s.Client)
	assert.Equal(t, s.Get(configMaps+"/parent").Object().UID, s.Get(secrets + "/child").Object().OwnerReferences[0].UID, "it follows an owner that was made again")
	assert.Equal(t, []string{"newer", "other", "parent"}, s.Get(configMaps).Names())
	s.server.As("bob").InProject("web").Want(http.StatusForbidden, http.MethodGet, configMaps, "")
	s.server.As(token).InProject("web").AwaitCode(http.StatusUnauthorized, configMaps)

	s.owner.run(line + " --access")
	s.server.As("bob").InProject("web").AwaitCode(http.StatusOK, configMaps)
	s.server.As(token).InProject("web").AwaitCode(http.StatusOK, configMaps)
}

func TestPruningTakesNothingThatStays(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	web := s.Organization("acme", "alice").Project("web")
	alice := plugin{t: t, kubeconfig: web.Kubeconfig()}
	web.Create(secrets, named("adopted"))
	web.Create(configMaps, "{metadata: {name: precious}, data: {v: old}}")
	web.Create(configMaps, named("remade"))
	line := "restore web --prune --yes --at " + now(web)
	web.Delete(configMaps + "/remade")
	ownerKind{apiVersion: "v1", kind: "ServiceAccount", path: serviceAccounts}.create(web, "owned", "", configMapKind.create(web, "remade", ""))
	web.Patch(secrets+"/adopted", "metadata: {ownerReferences: ["+configMapKind.create(web, "owner", "", configMapKind.create(web, "grandparent", ""))+"]}")
	alice.run("forget web --kind secrets --yes")
	web.Patch(configMaps+"/precious", "{metadata: {annotations: {tenantplane.io/protect: 'true'}}, data: {v: new}}")
	for _, name := range []string{"ci", "empty"} {
		web.Create(namespaces, named(name))
	}
	web.Create(namespaces+"/ci/serviceaccounts", named("robot"))

	assert.Regexp(t, `skip +namespaces ci +deleting it would also delete serviceaccounts robot`, alice.run(line))
	web.AwaitCode(http.StatusNotFound, namespaces+"/empty")
	awaitGarbageCollection(web)
	assert.Nil(t, web.Get(namespaces+"/ci").Object().DeletionTimestamp)
	assert.Equal(t, []string{"grandparent", "owner", "precious", "remade"}, web.Get(configMaps).Names())
	web.Get(serviceAccounts + "/owned")
	web.Get(secrets + "/adopted")
	assert.Equal(t, "old", web.Get(configMaps+"/precious").Field("data", "v"))
	web.Want(http.StatusForbidden, http.MethodDelete, configMaps+"/precious", "")
}

func TestGrantsLimitsAndValidationHoldForARestore(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	widgets, web := defineWidgets(s), s.Organization("acme", "alice").Project("web")
	bob, operator := plugin{t: t, kubeconfig: awaitAdmin(s, web, "web", "bob").Kubeconfig()}, s.Admin.InProject("web")
	for _, name := range []string{"a", "b", "banned"} {
		web.Create(configMaps, named(name))
	}
	web.Create(secrets, named("s"))
	web.Create(clusterRoles, named("role"))
	web.Create(roleBindings, binding("cluster-admin", "User", "carol"))
	for _, name := range []string{"kept", "deleted"} {
		web.Create(widgets, widget("name: "+name))
		operator.Patch(widgets+"/"+name+"/status", "status: {phase: Paid}")
	}
	line := "restore web --access --yes --at " + now(web)
	for _, name := range []string{"kept", "deleted"} {
		operator.Patch(widgets+"/"+name+"/status", "status: {phase: Revoked}")
	}
	web.Patch(widgets+"/kept", "spec: {size: 2}")
	for _, path := range []string{configMaps, secrets, clusterRoles, roleBindings, widgets + "/deleted"} {
		web.Delete(path)
	}

	const policy = `{metadata: {name: p}, spec: {%s, matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [%s]}]}}}`
	s.Admin.Create(validatingPolicies, fmt.Sprintf(policy, `validations: [{expression: "object.metadata.name != 'banned'"}]`, "configmaps"))
	s.Admin.Create(admissionConfig+"validatingadmissionpolicybindings", "{metadata: {name: p}, spec: {policyName: p, validationActions: [Deny]}}")
	s.Admin.Create(admissionConfig+"mutatingadmissionpolicies", fmt.Sprintf(policy,
		`reinvocationPolicy: Never, mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{metadata: Object.metadata{labels: {'mutated': 'yes'}}}"}}]`, "secrets"))
	s.Admin.Create(admissionConfig+"mutatingadmissionpolicybindings", "{metadata: {name: p}, spec: {policyName: p}}")
	harness.Until(t, "the policies", func() bool {
		return web.Do(http.MethodPost, configMaps+"?dryRun=All", named("banned")).Code != http.StatusCreated &&
			strings.Contains(web.Do(http.MethodPost, secrets+"?dryRun=All", named("s")).Body, "mutated")
	})

	result := harness.Run(t, bob.command(line))
	assert.Equal(t, 1, result.Code)
	assert.Regexp(t, `fail +configmaps default/banned .*denied`, result.Stdout)
	assert.Regexp(t, `fail +clusterroles\S+ role .*may not create`, result.Stdout)
	assert.Regexp(t, `fail +rolebindings\S+ default/cluster-admin-carol .*not currently held`, result.Stdout)
	assert.Equal(t, []string{"a", "b"}, web.Get(configMaps).Names())
	assert.Empty(t, web.Get(roleBindings).Names())
	assert.Empty(t, web.Get(secrets+"/s").Object().Labels)
	assert.NotContains(t, web.Get(widgets+"/kept").Body, `"size"`)
	for _, name := range []string{"kept", "deleted"} {
		assert.Equal(t, "Revoked", web.Get(widgets+"/"+name).Field("status", "phase"), "the status is the platform's")
	}

	web.Delete(configMaps)
	s.Admin.Patch(harness.Projects+"/web", "metadata: {annotations: {tenantplane.io/max-objects-per-kind: '1'}}")
	web.AwaitBody("/apis/tenantplane.io/v1alpha1/usages/web", `"objectsLimit":1,`)
	assert.Contains(t, bob.fails(line+" --kind configmaps"), "2 objects could not be put back")
	assert.Len(t, web.Get(configMaps).Names(), 1)

	plugin{t: t, kubeconfig: s.Kubeconfig()}.run("suspend web --reason Fraud")
	assert.Contains(t, bob.fails(line), "suspended")
	assert.Contains(t, plugin{t: t, kubeconfig: web.Kubeconfig()}.fails("forget web --yes"), "suspended")
}
