package integration_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestNamespaceDeletion(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, enforcementOn)
	acme := s.Organization("acme", "alice")
	defineWidgets(s)
	const team, teamWidgets = namespaces + "/team", "/apis/example.com/v1/namespaces/team/widgets"
	tenants := []*harness.Client{acme.Project("a"), s.Admin, acme.Project("bystander")}
	for _, c := range tenants {
		c.Create(namespaces, named("team"))
		c.Create(team+"/secrets", held("s"))
		c.Create(teamWidgets, widget("name: w"))
	}
	for _, c := range tenants[:2] {
		c.Delete(team)
		c.AwaitBody(team, hold)
		c.AwaitCode(http.StatusNotFound, teamWidgets+"/w")
		c.Patch(team+"/secrets/s", release)
		c.AwaitCode(http.StatusNotFound, team)
	}
	assert.Equal(t, []string{"w"}, tenants[2].Get(teamWidgets).Names())
	assert.Nil(t, tenants[2].Get(team+"/secrets/s").Object().DeletionTimestamp)
}

func ownedBy(owner harness.Response, name, more string) string {
	o := owner.Object()
	return fmt.Sprintf("name: %s, ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s, blockOwnerDeletion: true}]%s", name, o.APIVersion, o.Kind, o.Name, o.UID, more)
}

func TestGarbageCollection(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme, widgets := s.Organization("acme", "alice"), defineWidgets(s)
	a, b := acme.Project("a"), acme.Project("b")
	for _, c := range []*harness.Client{a, s.Admin} {
		background := c.Create(configMaps, named("background"))
		c.Create(widgets, widget(ownedBy(background, "child", "")))
		c.Delete(configMaps + "/background")
		c.AwaitCode(http.StatusNotFound, widgets+"/child")

		orphaning := c.Create(configMaps, named("orphaning"))
		c.Create(widgets, widget(ownedBy(orphaning, "orphan", "")))
		c.Create(secrets, "metadata: {"+ownedBy(orphaning, "orphan", "")+"}")
		foreground := c.Create(widgets, widget("name: foreground"))
		c.Create(secrets, "metadata: {"+ownedBy(foreground, "blocker", ", finalizers: ["+hold+"]")+"}")
		// A dependent in another project must not hold up the deletion.
		b.Create(secrets, "metadata: {"+ownedBy(foreground, string(foreground.Object().UID), ", finalizers: ["+hold+"]")+"}")
		// The collector reads each kind in order, so once these have gone it has seen the rest.
		c.Create(widgets, widget(ownedBy(background, "last", "")))
		c.Create(secrets, "metadata: {"+ownedBy(background, "last", "")+"}")
		c.AwaitCode(http.StatusNotFound, widgets+"/last")
		c.AwaitCode(http.StatusNotFound, secrets+"/last")

		c.Delete(configMaps + "/orphaning?propagationPolicy=Orphan")
		c.AwaitCode(http.StatusNotFound, configMaps+"/orphaning")
		assert.Empty(t, c.Get(widgets+"/orphan").Object().OwnerReferences)
		assert.Empty(t, c.Get(secrets+"/orphan").Object().OwnerReferences)

		c.Delete(widgets + "/foreground?propagationPolicy=Foreground")
		c.AwaitBody(secrets+"/blocker", "deletionTimestamp")
		c.Get(widgets + "/foreground")
		c.Patch(secrets+"/blocker", release)
		c.AwaitCode(http.StatusNotFound, widgets+"/foreground")
	}

	a.Create(secrets, "metadata: {"+ownedBy(s.Admin.Get(harness.Organizations+"/acme"), "of-the-platform", "")+"}")
	a.Create(secrets, "metadata: {"+ownedBy(b.Create(configMaps, named("elsewhere")), "dangling", "")+"}")
	a.AwaitCode(http.StatusNotFound, secrets+"/dangling")
	a.Get(secrets + "/of-the-platform")
}

func TestProjectDeletion(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	acme, hiddenKind := s.Organization("acme", "alice"), s.CRD("example.com", "Widget", "Cluster", "Platform")
	for _, name := range []string{"a", "a-1", "ab"} {
		c := acme.Project(name)
		c.Create(configMaps, held("blocker"))
		c.Create(namespaces, named("team"))
		c.Create(namespaces+"/team/secrets", named("s"))
		c.Create(hiddenKind, widget("name: w"))
		c.Create(clusterRoleBindings, binding("view", "User", "bob"))
	}
	a := acme.InProject("a")
	controller := s.As(accountToken(a, "controller", "edit")).InProject("a")
	watch := a.Watch(leases)

	acme.Delete(harness.Projects + "/a")
	a.Want(http.StatusForbidden, http.MethodPost, secrets, named("late"))
	status := acme.AwaitBody(harness.Projects+"/a", "configmaps default/blocker (finalizers: "+hold+")")
	assert.Contains(t, status.Body, "CleanupAwaitingCompletion")
	assert.Contains(t, status.Body, `"reason":"Ready","status":"True"`)

	s.Kill()
	s.Start()
	assert.Empty(t, watch.Rest())
	watch = a.Watch(leases)
	controller.Patch(configMaps+"/blocker", release)
	assert.Empty(t, watch.Rest(), "the server ends it")
	acme.AwaitCode(http.StatusNotFound, harness.Projects+"/a")
	a.Want(http.StatusForbidden, http.MethodGet, configMaps, "")

	s.FreeName("a")
	reborn := s.Organization("other", "carol").Project("a")
	assert.Equal(t, []string{"default"}, reborn.Get(namespaces).Names())
	assert.Equal(t, []string{"tenantplane:owner"}, reborn.Get(clusterRoleBindings).Names())
	for _, collection := range []string{"/api/v1/configmaps", "/api/v1/secrets", "/api/v1/serviceaccounts", hiddenKind} {
		assert.Empty(t, reborn.Get(collection).Names())
		a.Want(http.StatusForbidden, http.MethodGet, collection, "")
	}
	assert.Len(t, s.Admin.In(scope.ForAllProjects()).Get(hiddenKind).Names(), 2)
	assert.Len(t, s.Admin.In(scope.ForAllProjects()).Get("/api/v1/secrets").Names(), 2)

	s.Admin.Delete(harness.Organizations + "/acme")
	s.Admin.AwaitBody(harness.Organizations+"/acme", "waiting for project a-1; project ab")
	acme.Want(http.StatusForbidden, http.MethodPost, harness.Projects, harness.Manifest("Project", "late"))
	acme.InProject("a-1").Patch(configMaps+"/blocker", release)
	acme.InProject("ab").Patch(configMaps+"/blocker", release)
	s.Admin.AwaitCode(http.StatusNotFound, harness.Organizations+"/acme")
	s.Admin.Want(http.StatusNotFound, http.MethodGet, namespaces+"/organization-acme", "")
	assert.Equal(t, []string{"a"}, s.Admin.Get(harness.Projects).Names())
	assert.Empty(t, s.Errors())
}

func TestAWriteThatRacesADeletionLeavesNothing(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	a := acme.Project("a")
	hook := newWebhook(t)
	hook.register(s, "validating", "", a)

	raced := make(chan harness.Response)
	go func() { raced <- a.Do(http.MethodPost, configMaps, named("hang")) }()
	<-hook.hanging
	acme.Delete(harness.Projects + "/a")
	acme.AwaitCode(http.StatusNotFound, harness.Projects+"/a")
	s.FreeName("a")
	reborn := s.Organization("other", "bob").Project("a")
	reborn.Get(configMaps)
	hook.release()

	assert.Equal(t, http.StatusNotFound, (<-raced).Code)
	assert.Empty(t, reborn.Get(configMaps).Names())
}

func TestANewProjectIsServedOnlyOnceItsKeysAreGone(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t, 1)
	s := harness.Start(t, etcd.Flag())
	acme := s.Organization("acme", "alice")
	a := acme.Project("a")
	a.Create(secrets, named("left"))
	const key = "/registry/secrets/a/default/left"
	stored, err := etcd.Client.Get(t.Context(), key)
	require.NoError(t, err)
	require.Len(t, stored.Kvs, 1)

	acme.Delete(harness.Projects + "/a")
	acme.AwaitCode(http.StatusNotFound, harness.Projects+"/a")
	_, err = etcd.Client.Put(t.Context(), key, string(stored.Kvs[0].Value))
	require.NoError(t, err)
	assert.Empty(t, acme.Project("a").Get(secrets).Names())
}

func TestDeletingACRDDeletesItsObjectsEverywhere(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	tenants := []*harness.Client{acme.Project("a"), acme.Project("b"), s.Admin}
	for crdScope, collection := range map[string]string{"Cluster": "/apis/example.com/v1/widgets", "Namespaced": "/apis/example.com/v1/namespaces/default/widgets"} {
		s.CRD("example.com", "Widget", crdScope, "")
		for _, c := range tenants {
			c.Create(collection, widget("name: w"))
		}
		tenants[0].Create(collection, widget("name: held, finalizers: ["+hold+"]"))

		for _, path := range []string{harness.CRDs + "/widgets.example.com", harness.CRDs + "?fieldSelector=metadata.name=widgets.example.com"} {
			assert.Contains(t, s.Admin.Want(http.StatusForbidden, http.MethodDelete, path, "").Field("message"), "(3 in 2 projects)")
		}
		deleteWithProjectsObjects(s, harness.CRDs+"/widgets.example.com")
		tenants[0].AwaitBody(collection+"/held", "deletionTimestamp")
		tenants[0].Patch(collection+"/held", release)
		s.Admin.AwaitCode(http.StatusNotFound, harness.CRDs+"/widgets.example.com")

		s.CRD("example.com", "Widget", crdScope, "")
		for _, c := range tenants {
			assert.Empty(t, c.Get(collection).Names())
		}
		s.Admin.Delete(harness.CRDs + "/widgets.example.com")
		s.Admin.AwaitCode(http.StatusNotFound, harness.CRDs+"/widgets.example.com")
	}
}
