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

const acmeBindings = rbac + "/namespaces/organization-acme/rolebindings"

func TestTheFourKindsOfGrant(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	acme.Project("a")
	acme.Project("a2")
	s.Organization("other", "bob").Project("b")

	s.Admin.Create(clusterRoleBindings, binding("cluster-admin", "User", "user-0"))
	acme.Create(acmeBindings, binding("cluster-admin", "User", "user-1"))
	s.Admin.Create(roleBindings, binding("cluster-admin", "User", "user-2"))
	acme.InProject("a").Create(roleBindings, binding("cluster-admin", "User", "user-3"))
	places := []struct {
		in   scope.Scope
		path string
	}{
		{scope.ForPlatform(), secrets}, {scope.ForPlatform(), acmeBindings}, {scope.ForOrganization("acme"), harness.Projects},
		{scope.ForProject("a"), secrets}, {scope.ForProject("a2"), secrets}, {scope.ForProject("b"), secrets}, {scope.ForAllProjects(), secrets},
	}
	for user, allowed := range []string{"yyyyyyy", "--yyy--", "y------", "---y---"} {
		c := s.As(fmt.Sprint("user-", user))
		first := places[strings.Index(allowed, "y")]
		c.In(first.in).AwaitCode(http.StatusOK, first.path)
		for i, place := range places {
			c.In(place.in).Want(map[byte]int{'y': 200, '-': 403}[allowed[i]], http.MethodGet, place.path, "")
		}
	}
}

func TestAPlatformGrantReachesEachKindOfSubject(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.Admin.Create(clusterRoleBindings, binding("cluster-admin", "User", "bob"))
	s.Admin.Create(clusterRoleBindings, binding("cluster-admin", "Group", "auditors"))
	s.Admin.Create(clusterRoleBindings, binding("cluster-admin", "Group", "alice"))
	for _, token := range []string{"bob", "carol", accountToken(s.Admin, "robot", "cluster-admin")} {
		s.As(token).AwaitCode(http.StatusOK, secrets)
	}
	s.As("alice").Want(http.StatusForbidden, http.MethodGet, secrets, "")
}

func TestCreatorsCanWriteAtOnce(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-organizations-per-user=100")
	s.Admin.Create(clusterRoles, "{metadata: {name: founder}, rules: [{apiGroups: [resourcemanager.miloapis.com], resources: [organizations], verbs: [create]}]}")
	s.Admin.Create(clusterRoleBindings, binding("founder", "User", "alice"))
	harness.Until(t, "the grant", func() bool {
		return s.As("alice").Do(http.MethodPost, harness.Organizations+"?dryRun=All", harness.Manifest("Organization", "o")).Code == http.StatusCreated
	})
	s.As("bob").Want(http.StatusForbidden, http.MethodPost, harness.Organizations, harness.Manifest("Organization", "o"))

	for i := range 100 {
		name := fmt.Sprint("t", i)
		s.As("alice").Create(harness.Organizations, harness.Manifest("Organization", name))
		s.As("alice").In(scope.ForOrganization(name)).Project(name).Create(configMaps, named("first"))
	}
}

func TestShippedRolesAndEscalation(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	acme, widgets := s.Organization("acme", "alice"), defineWidgets(s)
	owner := acme.Project("a")
	admin, editor, viewer := s.As("user-0").InProject("a"), s.As("user-1").InProject("a"), s.As("carol").InProject("a")
	owner.Create(clusterRoleBindings, binding("admin", "User", "user-0"))
	admin.AwaitCode(http.StatusOK, widgets)
	s.Admin.AwaitBody(clusterRoles+"/admin", "widgets/scale")
	harness.Until(t, "admin to cover edit", func() bool {
		return admin.Do(http.MethodPost, roleBindings, binding("edit", "User", "user-1")).Code == http.StatusCreated &&
			admin.Do(http.MethodPost, roleBindings, binding("view", "Group", "auditors")).Code == http.StatusCreated
	})
	viewer.AwaitCode(http.StatusOK, widgets)

	harness.Until(t, "edit to cover widgets", func() bool { return editor.Do(http.MethodPost, widgets, widget("name: w")).Code == http.StatusCreated })
	editor.Want(http.StatusForbidden, http.MethodGet, roleBindings, "")
	viewer.Want(http.StatusForbidden, http.MethodDelete, widgets+"/w", "")
	viewer.Want(http.StatusForbidden, http.MethodGet, secrets, "")
	assert.NotContains(t, s.Admin.Get(clusterRoles+"/admin").Body, "miloapis.com")

	const roles = rbac + "/namespaces/default/roles"
	admin.Create(roles, `{metadata: {name: reader}, rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]}`)
	admin.Create(roleBindings, "{metadata: {name: reader}, roleRef: {kind: Role, name: reader}}")
	admin.Want(http.StatusForbidden, http.MethodPost, roles, `{metadata: {name: all}, rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]}`)
	admin.Want(http.StatusForbidden, http.MethodPost, roleBindings, binding("cluster-admin", "User", "user-0"))

	rules := viewer.Create("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", "spec: {namespace: default}").Body
	assert.Contains(t, rules, "widgets")
	assert.NotContains(t, rules, `"secrets"`)

	// An empty cluster-admin, bound and then deleted, would fall back to the platform's.
	owner.Create(clusterRoles, "{metadata: {name: roles}, rules: [{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [create, delete, list]}]}")
	owner.Create(clusterRoleBindings, binding("roles", "User", "user-1"))
	editor.AwaitCode(http.StatusOK, clusterRoles)
	editor.Create(clusterRoles, named("mine"))
	editor.Want(http.StatusForbidden, http.MethodPost, clusterRoles, named("cluster-admin"))
	owner.Create(clusterRoles, named("cluster-admin"))
	editor.Want(http.StatusForbidden, http.MethodDelete, clusterRoles+"/cluster-admin", "")
	s.Admin.Create(clusterRoleBindings, binding("cluster-admin", "User", "user-2"))
	s.As("user-2").InProject("a").AwaitCode(http.StatusOK, secrets)

	many := "[" + strings.Repeat("x, ", 30) + "x]"
	huge := fmt.Sprintf("{metadata: {name: huge}, rules: [{apiGroups: %[1]s, resources: %[1]s, verbs: %[1]s, resourceNames: %[1]s}]}", many)
	assert.Contains(t, admin.Want(http.StatusForbidden, http.MethodPost, roles, huge).Body, "the limit is 20000")
}

func TestAnOrganizationReachesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme, other, widgets := s.Organization("acme", "alice"), s.Organization("other", "bob"), defineWidgets(s)
	watch := acme.Watch(harness.Projects)
	other.Project("b")
	acme.Create(harness.Projects, strings.Replace(harness.Manifest("Project", "a"), "}}", "}, spec: {ownerRef: {name: other}}}", 1))
	assert.Equal(t, "ADDED a", watch.Next().String())
	assert.Equal(t, "acme", acme.AwaitBody(harness.Projects+"/a", `"type":"Ready"`).Field("spec", "ownerRef", "name"))

	assert.Equal(t, []string{"a"}, acme.Get(harness.Projects).Names())
	assert.Empty(t, acme.Get(harness.Projects+"?fieldSelector=metadata.name=b").Names())
	assert.Empty(t, acme.Get(harness.Projects+"?labelSelector=resourcemanager.miloapis.com/organization-name=other").Names())
	assert.Len(t, acme.Get(rbac+"/rolebindings").Names(), 1)
	acme.Want(http.StatusForbidden, http.MethodGet, rbac+"/rolebindings?fieldSelector=metadata.namespace=organization-other", "")
	acme.Want(http.StatusForbidden, http.MethodGet, widgets, "")
	s.Admin.In(scope.ForOrganization("acme")).Get(widgets)
	s.Admin.In(scope.ForOrganization("acme")).Want(http.StatusNotFound, http.MethodGet, secrets, "")
	for method, body := range map[string]string{http.MethodGet: "", http.MethodPatch: "{}", http.MethodDelete: ""} {
		acme.Want(http.StatusNotFound, method, harness.Projects+"/b", body)
	}
	acme.With("Content-Type", "application/apply-patch+yaml").Want(http.StatusNotFound, http.MethodPatch, harness.Projects+"/b?fieldManager=m", harness.Manifest("Project", "b"))

	for _, c := range []*harness.Client{acme, s.Admin} {
		c.Want(http.StatusUnprocessableEntity, http.MethodPatch, harness.Projects+"/a", "spec: {ownerRef: {name: other}}")
		c.Want(http.StatusUnprocessableEntity, http.MethodPatch, harness.Projects+"/a", "metadata: {labels: {resourcemanager.miloapis.com/organization-name: other}}")
		c.Want(http.StatusForbidden, http.MethodPatch, harness.Projects+"/a", release)
		c.Want(http.StatusForbidden, http.MethodPatch, harness.Projects+"/a/status", "status: {conditions: []}")
	}
	acme.Want(http.StatusForbidden, http.MethodPatch, harness.Projects+"/a", "metadata: {ownerReferences: [{apiVersion: v1, kind: Namespace, name: default, uid: u}]}")
	for _, name := range []string{"a.b", strings.Repeat("x", 56)} {
		acme.Want(http.StatusUnprocessableEntity, http.MethodPost, harness.Projects, harness.Manifest("Project", name))
	}
	s.Admin.Want(http.StatusUnprocessableEntity, http.MethodPost, harness.Projects, harness.Manifest("Project", "ownerless"))
	s.Admin.Want(http.StatusForbidden, http.MethodPost, namespaces, named("organization-next"))
	s.Admin.Want(http.StatusForbidden, http.MethodDelete, namespaces+"/organization-acme", "")

	acme.Delete(harness.Projects)
	acme.AwaitCode(http.StatusNotFound, harness.Projects+"/a")
	assert.Nil(t, other.Get(harness.Projects+"/b").Object().DeletionTimestamp)
}

func TestServiceAccountTokensStayInTheirProject(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	a := acme.Project("a")
	token := accountToken(a, "robot", "edit")
	accountToken(acme.Project("b"), "robot", "edit")
	s.Admin.Create(serviceAccounts, named("robot"))
	platformRobot := s.As(s.Admin.Create(serviceAccounts+"/robot/token", "spec: {}").Field("status", "token"))
	robot := s.As(token)

	robot.InProject("a").AwaitCode(http.StatusOK, secrets)
	assert.Equal(t, "system:serviceaccount:a/default:robot", robot.InProject("a").Create(whoAmI, "{}").Field("status", "userInfo", "username"))
	for _, elsewhere := range []scope.Scope{scope.ForProject("b"), scope.ForProject("nope"), scope.ForOrganization("acme"), scope.ForPlatform(), scope.ForAllProjects()} {
		robot.In(elsewhere).Want(http.StatusUnauthorized, http.MethodGet, "/api", "")
	}
	platformRobot.InProject("a").Want(http.StatusForbidden, http.MethodGet, secrets, "")

	const tokenReviews = "/apis/authentication.k8s.io/v1/tokenreviews"
	review := "spec: {token: " + token + "}"
	assert.Equal(t, "system:serviceaccount:a/default:robot", s.Admin.Create(tokenReviews, review).Field("status", "user", "username"))
	assert.Equal(t, "true", s.Admin.InProject("a").Create(tokenReviews, review).Field("status", "authenticated"))
	assert.NotEqual(t, "true", s.Admin.InProject("b").Create(tokenReviews, review).Field("status", "authenticated"))

	shortLived := s.As(accountToken(a, "temp", "view")).InProject("a")
	a.Delete(serviceAccounts + "/temp")
	a.AwaitCode(http.StatusNotFound, serviceAccounts+"/temp?resourceVersion=0")
	shortLived.Want(http.StatusUnauthorized, http.MethodGet, configMaps, "")

	// The token is in upstream's cache throughout.
	acme.Delete(harness.Projects + "/a")
	acme.AwaitCode(http.StatusNotFound, harness.Projects+"/a")
	accountToken(acme.Project("a"), "robot", "edit")
	robot.InProject("a").Want(http.StatusUnauthorized, http.MethodGet, secrets, "")
}

func TestExtrasAreTheServers(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	a := acme.Project("a")
	s.Organization("other", "bob").Project("b")
	inB := `extra: {iam.miloapis.com/parent-api-group: [resourcemanager.miloapis.com], iam.miloapis.com/parent-type: [Project], iam.miloapis.com/parent-name: [b]}`
	mayBob := "spec: {user: bob, " + inB + ", resourceAttributes: {verb: list, resource: secrets}}"

	s.As("bob").InProject("b").Get(secrets)
	assert.Equal(t, "true", s.Admin.Create(accessReviews, mayBob).Field("status", "allowed"), "a backend asks at the platform")
	assert.Equal(t, "false", a.Create(accessReviews, mayBob).Field("status", "allowed"), "a project cannot ask about another")
	const mayAnyoneDiscover = "spec: {groups: [system:authenticated], nonResourceAttributes: {verb: get, path: /api}}"
	assert.Contains(t, s.Admin.Create(accessReviews, mayAnyoneDiscover).Body, "system:discovery")
	assert.Contains(t, a.Create(accessReviews, mayAnyoneDiscover).Field("status", "reason"), "allowed by a platform grant")
	assert.NotContains(t, a.Create(accessReviews, mayAnyoneDiscover).Body, "system:discovery")

	forging := []string{"Impersonate-User", "bob", "Impersonate-Extra-Iam.miloapis.com%2fparent-name", "b"}
	for _, headers := range [][]string{forging, {"Impersonate-User", "bob"}, {"Impersonate-User", "alice", "Impersonate-Group", "system:masters"}} {
		a.With(headers...).Want(http.StatusForbidden, http.MethodGet, secrets, "")
		acme.With(headers...).Want(http.StatusForbidden, http.MethodGet, harness.Projects, "")
	}
	acme.Create(rbac+"/namespaces/organization-acme/rolebindings", binding("view", "User", "bob")) // A stranger is not told the organization.
	for in, want := range map[scope.Scope]string{
		scope.ForPlatform():           "<nil>",
		scope.ForProject("a"):         "map[iam.miloapis.com/parent-api-group:[resourcemanager.miloapis.com] iam.miloapis.com/parent-name:[a] iam.miloapis.com/parent-type:[Project] tenantplane.io/organization:[acme]]",
		scope.ForOrganization("acme"): "map[iam.miloapis.com/parent-api-group:[resourcemanager.miloapis.com] iam.miloapis.com/parent-name:[acme] iam.miloapis.com/parent-type:[Organization] tenantplane.io/organization:[acme]]",
		scope.ForUser("bob"):          "map[iam.miloapis.com/parent-api-group:[iam.miloapis.com] iam.miloapis.com/parent-name:[bob] iam.miloapis.com/parent-type:[User]]",
	} {
		assert.Equal(t, want, s.Admin.In(in).With(forging...).Create(whoAmI, "{}").Field("status", "userInfo", "extra"))
	}

	acme.In(scope.ForUser("alice-uid")).Get("/apis")
	acme.In(scope.ForUser("alice")).Want(http.StatusForbidden, http.MethodGet, "/apis", "")
	acme.In(scope.ForUser("bob-uid")).Want(http.StatusForbidden, http.MethodGet, "/apis", "")
	s.Admin.In(scope.ForUser("bob-uid")).Get("/apis")
}
