package integration_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const garbage = "\x9c\x00\xff not an object \x01"

// encryptWith returns a flag that encrypts Secrets under one named key.
func TestAValueThatCannotBeReadTroublesOnlyItsOwnProject(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		// value replaces each Secret's in etcd. Without it, the server loses its key.
		value *string
		flags []string
	}{
		"its key is gone":                {},
		"it is corrupt":                  {value: new(garbage)},
		"it is empty, and is not cached": {value: new(""), flags: []string{"--watch-cache=false"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			etcd := harness.StartEtcd(t, 1)
			s := harness.New(t, append(test.flags, etcd.Flag())...)
			var before, after []string
			if test.value == nil {
				before, after = []string{harness.EncryptWith(t, "old")}, []string{harness.EncryptWith(t, "new")}
			}
			s.Start(before...)
			a, b := twoStrangers(s)
			a.Create(configMaps, dependentOf("dependent", a.Create(secrets, named("first")).Object()))
			a.Create(secrets, held("second"))
			a.Create(namespaces, named("team"))
			a.Create(namespaces+"/team/secrets", named("third"))
			require.Zero(t, s.Stop())
			if test.value != nil {
				for _, key := range []string{"default/first", "default/second", "team/third"} {
					etcd.Put("/registry/secrets/a/"+key, *test.value)
				}
			}
			s.Start(after...)

			watch := b.Watch(secrets)
			b.Create(secrets, named("sound"))
			assert.Equal(t, "ADDED sound", watch.Next().String())
			for _, list := range everyList(b, secrets) {
				assert.Equal(t, []string{"sound"}, list.Names())
			}
			for _, list := range append(everyList(a, secrets), a.Do(http.MethodGet, secrets+"/first", "")) {
				assert.Equal(t, http.StatusInternalServerError, list.Code)
				assert.Contains(t, list.Body, "default/first")
			}
			everywhere := s.Admin.In(scope.ForAllProjects()).Get("/api/v1/secrets")
			assert.Equal(t, []string{"b/sound"}, projectsOf(everywhere))
			assert.Contains(t, warnings(everywhere), "team/third")

			// Once this has been collected, the collector has been through the project.
			a.Create(configMaps, dependentOf("probe", b.Get(secrets+"/sound").Object()))
			a.AwaitCode(http.StatusNotFound, configMaps+"/probe")
			a.Get(configMaps + "/dependent")

			a.Delete(secrets + "/first?dryRun=All")
			a.Want(http.StatusInternalServerError, http.MethodGet, secrets+"/first", "")
			a.Delete(secrets + "/first")
			a.AwaitCode(http.StatusNotFound, configMaps+"/dependent")
			a.Delete(namespaces + "/team")
			a.AwaitCode(http.StatusNotFound, namespaces+"/team")
			s.Admin.Delete(harness.Projects + "/a")
			s.Admin.AwaitCode(http.StatusNotFound, harness.Projects+"/a")
		})
	}
}

func TestAGrantThatCannotBeReadGrantsNothing(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t, 1)
	s := harness.Start(t, etcd.Flag())
	acme := s.Organization("acme", "alice")
	a, carol := acme.Project("a"), s.As("carol").InProject("a")
	const reader = "rules: [{apiGroups: [''], resources: [configmaps], verbs: [list]}]"
	a.Create(rbac+"/namespaces/default/roles", "{metadata: {name: reader}, "+reader+"}")
	// It hides the platform's role of this name, and must go on doing so.
	a.Create(clusterRoles, "{metadata: {name: cluster-admin}, "+reader+"}")

	for _, grant := range []struct {
		by                        *harness.Client
		collection, body, corrupt string
	}{
		{by: a, collection: roleBindings, body: binding("view", "User", "carol"), corrupt: "rolebindings/a/default/view-carol"},
		{by: a, collection: clusterRoleBindings, body: binding("view", "User", "carol"), corrupt: "clusterrolebindings/a/view-carol"},
		{by: a, collection: clusterRoleBindings, body: binding("cluster-admin", "User", "carol"), corrupt: "clusterroles/a/cluster-admin"},
		{by: a, collection: roleBindings, body: strings.Replace(binding("reader", "User", "carol"), "ClusterRole", "Role", 1), corrupt: "roles/a/default/reader"},
		{
			by: acme, collection: rbac + "/namespaces/organization-acme/rolebindings", body: binding("view", "User", "carol"),
			corrupt: "rolebindings/_platform/organization-acme/view-carol",
		},
		{by: s.Admin, collection: clusterRoleBindings, body: binding("view", "User", "carol"), corrupt: "clusterrolebindings/_platform/view-carol"},
	} {
		grant.by.Create(grant.collection, grant.body)
		carol.AwaitCode(http.StatusOK, configMaps)
		etcd.Put("/registry/"+grant.corrupt, garbage)
		carol.AwaitCode(http.StatusForbidden, configMaps)
		a.Get(configMaps)
	}

	require.Zero(t, s.Stop())
	s.Start()
	carol.Want(http.StatusForbidden, http.MethodGet, configMaps, "")
	s.Admin.Delete(harness.Organizations + "/acme")
	s.Admin.AwaitCode(http.StatusNotFound, harness.Organizations+"/acme")
}

func TestANamespaceOrAProjectThatCannotBeReadCanBeDeleted(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t, 1)
	s := harness.Start(t, etcd.Flag())
	a, b := twoStrangers(s)
	a.Create(namespaces, named("first"))
	a.Create(namespaces, named("second"))
	a.In(scope.ForOrganization("acme")).Project("spoilt").Create(configMaps, named("left"))
	require.Zero(t, s.Stop())
	for _, key := range []string{"namespaces/a/first", "namespaces/a/second", "resourcemanager.miloapis.com/projects/spoilt"} {
		etcd.Put("/registry/"+key, garbage)
	}
	s.Start()

	other := b.In(scope.ForOrganization("other"))
	projects := other.Get(harness.Projects)
	assert.Equal(t, []string{"b"}, projects.Names())
	assert.Empty(t, warnings(projects))
	other.Want(http.StatusNotFound, http.MethodDelete, harness.Projects+"/spoilt", "")
	s.Admin.Delete(harness.Projects + "/spoilt")
	assert.Empty(t, other.Project("spoilt").Get(configMaps).Names())

	a.Create(configMaps, named("works"))
	a.Delete(namespaces + "/first")
	a.Want(http.StatusNotFound, http.MethodGet, namespaces+"/first", "")
	s.Admin.Delete(harness.Projects + "/a")
	s.Admin.AwaitCode(http.StatusNotFound, harness.Projects+"/a")
}

func TestAnOwnerThatHasLostItsMetadataIsNotAbsent(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t, 1)
	s := harness.Start(t, etcd.Flag())
	a := s.Organization("acme", "alice").Project("a")
	owner := a.Create(secrets, named("owner")).Object()
	etcd.Put("/registry/secrets/a/default/owner", "{}")
	a.Create(configMaps, dependentOf("dependent", owner))

	owner.Name = "absent"
	a.Create(configMaps, dependentOf("probe", owner))
	a.AwaitCode(http.StatusNotFound, configMaps+"/probe")
	a.Get(configMaps + "/dependent")
}

func TestOrphaningWaitsForAKeyServiceThatIsAway(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t, 1)
	s := harness.Start(t, etcd.Flag())
	a := s.Organization("acme", "alice").Project("a")
	owner := a.Create(configMaps, named("owner")).Object()
	a.Create(secrets, dependentOf("dependent", owner))
	const key = "/registry/secrets/a/default/dependent"
	sound, err := etcd.Client.Get(t.Context(), key)
	require.NoError(t, err)

	etcd.Put(key, "k8s:enc:kms:v2:away:")
	a.Delete(configMaps + "/owner?propagationPolicy=Orphan")
	owner.Name = "absent"
	a.Create(configMaps, dependentOf("probe", owner))
	a.AwaitCode(http.StatusNotFound, configMaps+"/probe")
	a.Get(configMaps + "/owner")
	a.Want(http.StatusInternalServerError, http.MethodDelete, secrets+"/dependent", "")

	etcd.Put(key, string(sound.Kvs[0].Value))
	a.AwaitCode(http.StatusNotFound, configMaps+"/owner")
	assert.Empty(t, a.Get(secrets+"/dependent").Object().OwnerReferences)
}
