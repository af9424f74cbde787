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

const suspensions = "/apis/resourcemanager.miloapis.com/v1alpha1/projectsuspensions"

func suspension(name, project, reason string) string {
	return fmt.Sprintf("{apiVersion: resourcemanager.miloapis.com/v1alpha1, kind: ProjectSuspension, metadata: {name: %s}, spec: {projectRef: {name: %q}, reason: %s}}",
		name, project, reason)
}

func assertSuspended(t *testing.T, c *harness.Client, method, path, body string) {
	t.Helper()
	assert.Contains(t, c.Want(http.StatusForbidden, method, path, body).Field("details", "causes"), "ProjectSuspended")
}

func TestSuspension(t *testing.T) {
	t.Parallel()
	s, _ := harness.StartWithExampleBackend(t)
	a, b := twoStrangers(s)
	const project = harness.Projects + "/a"
	s.Admin.Create(clusterRoleBindings, binding("cluster-admin", "User", "carol"))
	for _, kind := range []ownerKind{configMapKind, noteKind} {
		kind.create(a, "x", hold)
	}
	a.Create(serviceAccounts, named("robot"))
	a.Create(roleBindings, "{metadata: {name: two}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: bob}, {kind: User, name: dave}]}")
	assert.Contains(t, warnings(b.Create(suspensions, suspension("own", "a", "Abuse"))), "no effect")
	a.Create(secrets, named("still-free"))
	for _, missing := range []string{"nope", "no/such"} {
		assert.Contains(t, s.Admin.Want(http.StatusUnprocessableEntity, http.MethodPost, suspensions, suspension("x", missing, "Abuse")).Body, "not found")
	}

	created := s.As("carol").Create(suspensions, suspension("unpaid", "a", "Billing"))
	for _, in := range []scope.Scope{scope.ForPlatform(), scope.ForOrganization("acme"), scope.ForUser("alice-uid")} {
		a.In(in).Want(http.StatusForbidden, http.MethodDelete, suspensions+"/unpaid", "")
		a.In(in).Want(http.StatusForbidden, http.MethodPost, suspensions, suspension("rival", "b", "Abuse"))
	}
	for _, c := range []*harness.Client{a, s.As("carol").InProject("a")} {
		for _, collection := range []string{configMaps, harness.Notes} {
			assertSuspended(t, c, http.MethodPost, collection, named("y"))
			assertSuspended(t, c, http.MethodPatch, collection+"/x", release)
		}
	}
	assertSuspended(t, a, http.MethodPost, serviceAccounts+"/robot/token", "spec: {}")
	assertSuspended(t, a, http.MethodPatch, roleBindings+"/two", "subjects: [{kind: User, name: eve}]")
	assertSuspended(t, a, http.MethodPatch, roleBindings+"/two", "{metadata: {labels: {a: b}}, subjects: [{kind: User, name: bob}]}")
	a.Patch(roleBindings+"/two", "subjects: [{kind: User, name: bob}]")
	a.Create(accessReviews, "spec: {user: bob, resourceAttributes: {verb: get, resource: secrets}}")
	s.Admin.InProject("a").Create(configMaps, named("by-masters"))
	b.Create(configMaps, named("y"))
	for _, collection := range []string{configMaps, harness.Notes} {
		a.Delete(collection + "/x")
		a.Patch(collection+"/x", release)
		a.Want(http.StatusNotFound, http.MethodGet, collection+"/x", "")
	}

	assert.Equal(t, "carol", created.Field("spec", "requestedBy"))
	assert.Equal(t, s.Admin.Get(project).Object().UID, created.Object().OwnerReferences[0].UID)
	assert.Contains(t, s.Admin.Want(http.StatusUnprocessableEntity, http.MethodPatch, suspensions+"/unpaid", "spec: {reason: Fraud}").Body, "reason is immutable")
	s.Admin.Patch(suspensions+"/unpaid", "spec: {description: third reminder}")
	s.Admin.Create(suspensions, suspension("zz-spam", "a", "Abuse"))
	assert.Len(t, s.Admin.Get(suspensions+"?fieldSelector=spec.projectRef.name=a").Names(), 2)
	status := s.Admin.AwaitBody(project, "Abuse, Billing").Field("status")
	assert.Regexp(t, `reason:Ready status:True type:Ready.*reason:Suspended status:True.*reason:Abuse reinstateAuthority:Operator.*reason:Billing`, status)

	s.Kill()
	s.Start()
	assertSuspended(t, a, http.MethodPost, configMaps, named("y"))
	s.Admin.Delete(suspensions + "/zz-spam")
	assertSuspended(t, a, http.MethodPost, configMaps, named("y"))
	s.Admin.Patch(suspensions+"/unpaid/status", "status: {phase: Lifted}")
	a.Create(configMaps, named("y"))
	s.Admin.AwaitBody(project, `"reason":"Active","status":"False","type":"Suspended"`)

	s.Admin.Create(suspensions, suspension("last", "a", "Billing"))
	a.In(scope.ForOrganization("acme")).Delete(project)
	s.Admin.AwaitCode(http.StatusNotFound, suspensions+"/last")
}

func TestRelease1sTenantsAndMilosSuspensionsCarryOver(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Program = harness.Release(t, 1)
	s.Start()
	s.Admin.Create(harness.CRDs, `{metadata: {name: projectsuspensions.resourcemanager.miloapis.com}, spec: {group: resourcemanager.miloapis.com,
  scope: Cluster, names: {kind: ProjectSuspension, plural: projectsuspensions}, versions: [{name: v1alpha1, served: true, storage: true,
  subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	s.Admin.AwaitCode(http.StatusOK, suspensions)
	a, b := twoStrangers(s)
	s.Admin.Create(suspensions, suspension("unpaid", "a", "Billing, ticket: T-1"))
	b.Create(suspensions, suspension("own", "b", "Abuse"))
	s.Admin.Patch(harness.Projects+"/b", onPlan("never-made"))
	require.Zero(t, s.Stop())

	s.Program = ""
	s.Start(enforcementOn)
	assertSuspended(t, a, http.MethodPost, configMaps, named("x"))
	b.Create(configMaps, named("x"))
	b.Get(suspensions + "/own")
	s.Admin.Patch(harness.Projects+"/b", "metadata: {labels: {still: editable}}")
	assert.Equal(t, "T-1", s.Admin.AwaitBody(suspensions+"/unpaid", `"kind":"Project"`).Field("spec", "ticket"))

	project := s.Admin.AwaitBody(harness.Projects+"/a", string(s.Admin.Get(harness.Organizations+"/acme").Object().UID))
	assert.Contains(t, project.Body, `"message":"Project is ready"`)
	labels := s.Admin.AwaitBody(namespaces+"/organization-acme", `"resourcemanager.miloapis.com/type":"organization"`).Object().Labels
	assert.Equal(t, "acme", labels["resourcemanager.miloapis.com/organization"])
}

func TestOwnershipAndDeletionAreAsInMilo(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	organization := s.Admin.Get(harness.Organizations + "/acme").Object()
	copied := acme.Create(harness.Projects, `{apiVersion: resourcemanager.miloapis.com/v1alpha1, kind: Project, metadata: {name: web,
  ownerReferences: [{apiVersion: resourcemanager.miloapis.com/v1alpha1, kind: Organization, name: acme, uid: from-elsewhere}]}}`).Object()
	require.Len(t, copied.OwnerReferences, 1)
	assert.Equal(t, organization.UID, copied.OwnerReferences[0].UID)

	web := acme.InProject("web")
	web.Create(namespaces, named("team"))
	web.Create(leases, named("leader"))
	web.Create(namespaces+"/team/configmaps", held("blocker"))
	robot := s.As(accountToken(web, "robot", "edit")).InProject("web")

	// The organization's reference does not keep a project whose own owner has gone.
	order := s.CRD("example.com", "Order", "Cluster", "")
	reference := ownerKind{apiVersion: "example.com/v1", kind: "Order", path: order}.create(s.Admin, "order", "")
	s.Admin.Patch(harness.Projects+"/web", "metadata: {ownerReferences: ["+reference+"]}")
	s.Admin.Delete(order + "/order")

	for _, name := range []string{"team", "default"} {
		web.AwaitBody(namespaces+"/"+name, `"phase":"Terminating"`)
	}
	// Another project's namespace comes and goes, by when these two have had their turn as well.
	other := acme.Project("other")
	other.Create(namespaces, named("brief"))
	other.Delete(namespaces + "/brief")
	other.AwaitCode(http.StatusNotFound, namespaces+"/brief")
	robot.Patch(leases+"/leader", "spec: {holderIdentity: me}")
	robot.Patch(namespaces+"/team/configmaps/blocker", release)
	acme.AwaitCode(http.StatusNotFound, harness.Projects+"/web")
}
