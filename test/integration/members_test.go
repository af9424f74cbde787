package integration_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	customersAPI = "/apis/tenantplane.io/v1alpha1"
	memberships  = customersAPI + "/memberships"
	members      = customersAPI + "/members"
	usages       = customersAPI + "/usages"
	plans        = customersAPI + "/plans"
)

func TestMembershipsAndMembers(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	acme, other := s.Organization("acme", "alice"), s.Organization("other", "user-1")
	web, db := acme.Project("web"), acme.Project("db")
	other.Project("foreign")
	web.Create(roleBindings, binding("edit", "User", "bob"))
	db.Create(clusterRoleBindings, binding("missing", "User", "bob"))
	db.Create(clusterRoleBindings, "{metadata: {name: odd}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: 'https://id/#1%'}]}")
	s.Admin.InProject("foreign").Create(clusterRoleBindings, binding("view", "Group", "system:authenticated"))
	other.Create(rbac+"/namespaces/organization-other/rolebindings", binding("view", "Group", "auditors"))

	assert.Equal(t, []string{"organization-acme", "project-db", "project-web"}, s.As("alice").Get(memberships).Names())
	assert.Equal(t, []string{"project-web"}, s.As("bob").Get(memberships).Names())
	assert.Equal(t, []string{"project-web"}, s.As("bob").In(scope.ForUser("bob-uid")).Get(memberships).Names())
	assert.Equal(t, "[view]", s.As("carol").Get(memberships+"/organization-other").Field("roles"))
	s.As("bob").Want(http.StatusNotFound, http.MethodGet, memberships+"/project-db", "")
	s.As("").Want(http.StatusForbidden, http.MethodGet, memberships, "")
	assert.Regexp(t, `AGE +PLAN\nweb +acme +Ready +\w+ +-\n$`, plugin{t: t, kubeconfig: s.As("bob").Kubeconfig()}.run("list"))
	carol := plugin{t: t, kubeconfig: s.As("carol").Kubeconfig()}
	assert.Equal(t, "project.resourcemanager.miloapis.com/foreign\n", carol.run("list -o name"))
	assert.Equal(t, "foreign\n:4\n", carol.run("__complete use f"))

	assert.Equal(t, []string{"user:alice", "user:bob"}, web.Get(members).Names())
	assert.Equal(t, "[map[organization:acme role:tenantplane:owner roleKind:ClusterRole] map[binding:tenantplane:owner project:web role:tenantplane:owner roleKind:ClusterRole]]",
		web.Get(members+"/user:alice").Field("grants"))
	assert.Equal(t, []string{"user:alice", "user:bob", "user:https:~1~1id~1#1~2"}, acme.Get(members).Names())
	s.As("bob").InProject("web").Want(http.StatusForbidden, http.MethodGet, members, "")

	web.Delete(roleBindings + "/edit-bob")
	assert.Empty(t, s.As("bob").Get(memberships).Names())
	require.Zero(t, s.Stop())
	s.Start()
	assert.Len(t, s.As("alice").Get(memberships).Names(), 3)
}

func TestRemovingAnOwner(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	acme := s.Organization("acme", "alice")
	acme.Project("web").Create(serviceAccounts, named("ci"))
	alice, own := plugin{t: t, kubeconfig: acme.Kubeconfig()}, acmeBindings+"/tenantplane:owner"

	assert.Contains(t, alice.fails("revoke owner user alice"), "no owner")
	assert.Contains(t, alice.fails("remove-member alice"), "no owner")
	acme.InProject("web").Get(clusterRoleBindings + "/tenantplane:owner")
	acme.Want(http.StatusForbidden, http.MethodPatch, own, "subjects: []")
	acme.Want(http.StatusForbidden, http.MethodDelete, acmeBindings, "")

	alice.run("grant owner user bob")
	bobs := s.As("bob").In(scope.ForOrganization("acme")).Project("bobs")
	bobs.Create(roleBindings, "{metadata: {name: shared, finalizers: ["+hold+"]}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: bob}]}")
	revoked := alice.run("revoke owner user bob")
	assert.Contains(t, revoked, "still has tenantplane:owner in Project bobs")
	assert.Contains(t, revoked, "remove-member bob")
	assert.Contains(t, revoked, "rotate ci --project web")
	assert.Contains(t, alice.fails("remove-member bob -n default"), "--namespace cannot be used here")
	alice.run("remove-member bob")
	bobs.Want(http.StatusForbidden, http.MethodGet, configMaps, "")
	assert.Contains(t, alice.fails("remove-member bob"), "has no role")

	s.Admin.Create(plans, planManifest("tiny", "bytes: 1"))
	s.Admin.Patch(harness.Projects+"/web", onPlan("tiny"))
	acme.InProject("web").AwaitBody(usages, "tiny")
	assert.Contains(t, alice.fails("rotate ci --project web"), "over a limit")
	acme.InProject("web").Get(serviceAccounts + "/ci")

	// Two owners who remove each other at once leave one.
	for round := range 5 {
		name := fmt.Sprint("race-", round)
		org, collection := s.Organization(name, "alice"), rbac+"/namespaces/organization-"+name+"/rolebindings"
		org.Create(collection, binding("cluster-admin", "User", "alice"))
		var both sync.WaitGroup
		for _, name := range org.Get(collection).Names() {
			both.Go(func() { org.Do(http.MethodDelete, collection+"/"+name, "") })
		}
		both.Wait()
		assert.Len(t, s.Admin.Get(collection).Names(), 1)
	}
	s.Admin.In(scope.ForOrganization("acme")).Delete(own)
}

func TestWatchesEndWithTheirCallersAccess(t *testing.T) {
	t.Parallel()
	issuer := harness.StartIssuer(t)
	s := harness.Start(t, issuer.Flags()...)
	acme := s.Organization("acme", "alice")
	web := acme.Project("web")
	web.Create(clusterRoles, "{metadata: {name: reader}, rules: [{apiGroups: [''], resources: [configmaps], verbs: [watch]}]}")
	s.Admin.Create(clusterRoles, "{metadata: {name: actor}, rules: [{apiGroups: [''], resources: [users], verbs: [impersonate]}]}")
	for _, grant := range []struct {
		in         *harness.Client
		collection string
		body       string
	}{
		{web, roleBindings, binding("view", "User", "bob")}, {acme, acmeBindings, binding("view", "Group", "auditors")},
		{web, clusterRoleBindings, binding("reader", "User", "user-1")}, {web, clusterRoleBindings, binding("view", "User", "ann@example.com")},
		{s.Admin, clusterRoleBindings, binding("view", "User", "user-2")}, {s.Admin, clusterRoleBindings, binding("actor", "User", "user-3")},
	} {
		grant.in.Create(grant.collection, grant.body)
	}
	s.As(issuer.Token("ann@example.com", time.Hour)).AwaitCode(http.StatusOK, "/apis")
	s.As("user-3").With("Impersonate-User", "alice").InProject("web").AwaitCode(http.StatusOK, configMaps)
	watchOf := func(c *harness.Client) *harness.Watch { return c.Watch(configMaps) }
	ending := []*harness.Watch{
		watchOf(s.As("bob").InProject("web")), watchOf(s.As("carol").InProject("web")), watchOf(s.As("user-1").InProject("web")),
		watchOf(s.As("user-2")), watchOf(s.As("user-2").In(scope.ForAllProjects())), watchOf(s.As("user-3").With("Impersonate-User", "alice").InProject("web")),
		watchOf(s.As(accountToken(web, "robot", "view")).InProject("web")), watchOf(s.As(issuer.Token("ann@example.com", 10*time.Second)).InProject("web")),
	}
	lasting := []*harness.Watch{watchOf(web), watchOf(s.Admin.InProject("web")), watchOf(s.Admin.With("Impersonate-User", "alice").InProject("web"))}

	web.Delete(roleBindings + "/view-bob")
	acme.Delete(acmeBindings + "/view-auditors")
	web.Patch(clusterRoles+"/reader", "rules: []")
	s.Admin.Delete(clusterRoleBindings + "/view-user-2")
	s.Admin.Delete(clusterRoleBindings + "/actor-user-3")
	web.Delete(serviceAccounts + "/robot")
	for _, watch := range ending {
		assert.Empty(t, watch.Rest())
	}
	web.Create(configMaps, named("x"))
	for _, watch := range lasting {
		assert.Equal(t, "ADDED x", watch.Next().String())
	}
}

func TestTokensInAProject(t *testing.T) {
	t.Parallel()
	const reviews = "/apis/authentication.k8s.io/v1/tokenreviews"
	s := harness.Start(t, enforcementOn, "--service-account-max-token-expiration=20000h")
	a, b := twoStrangers(s)
	own, foreign := accountToken(a, "robot", "view"), accountToken(b, "robot", "view")

	assert.Equal(t, "system:serviceaccount:a/default:robot", a.Create(reviews, "spec: {token: "+own+"}").Field("status", "user", "username"))
	refused := a.Create(reviews, "spec: {token: garbage}").Field("status")
	assert.NotContains(t, refused, "authenticated:true")
	for _, token := range []string{foreign, "bob", accountToken(s.Admin, "robot", "view")} {
		assert.Equal(t, refused, a.Create(reviews, "spec: {token: "+token+"}").Field("status"))
	}
	assert.Equal(t, "true", s.Admin.Create(reviews, "spec: {token: "+foreign+"}").Field("status", "authenticated"))

	assert.Empty(t, warnings(a.Create(serviceAccounts+"/robot/token", "spec: {expirationSeconds: 86400}")))
	century := a.Create(serviceAccounts+"/robot/token", "spec: {expirationSeconds: 3153600000}")
	assert.Contains(t, warnings(century), "kubectl project rotate")
	expires, err := time.Parse(time.RFC3339, century.Field("status", "expirationTimestamp"))
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now().Add(20000*time.Hour), expires, time.Hour)

	assert.Contains(t, warnings(a.Create(secrets,
		"{metadata: {name: t, annotations: {kubernetes.io/service-account.name: robot}}, type: kubernetes.io/service-account-token}")), "kubectl create token")
}
