package integration_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	freePlan       = "{apiVersion: tenantplane.io/v1alpha1, kind: Plan, metadata: {name: free}, spec: {limits: {projects: 5}}}"
	ownMemberships = "/apis/tenantplane.io/v1alpha1/memberships"
)

func startWithSignUp(t *testing.T) *harness.Server {
	s := harness.Start(t, "--signup-plan=free")
	s.Admin.Create("/apis/tenantplane.io/v1alpha1/plans", freePlan)
	return s
}

func signUp(c *harness.Client, name string) harness.Response {
	return c.Do(http.MethodPost, harness.Organizations, harness.Manifest("Organization", name))
}

func TestASignUpChoosesNothingThatIsThePlatforms(t *testing.T) {
	t.Parallel()
	s := startWithSignUp(t)
	alice, own := s.As("alice"), harness.Organizations+"/acme"
	thePlatforms := []string{
		"labels: {tenantplane.io/plan: gold}", "labels: {tenantplane.io/own-apis: 'true'}", "annotations: {tenantplane.io/max-projects: '99'}",
		"labels: {paid: 'yes'}", "annotations: {example.com/credit: '99'}", "finalizers: [example.com/hold]",
		"ownerReferences: [{apiVersion: v1, kind: Namespace, name: default, uid: x}]",
	}
	for _, metadata := range thePlatforms {
		alice.Want(http.StatusForbidden, http.MethodPost, harness.Organizations, strings.Replace(harness.Manifest("Organization", "acme"), "{name", "{"+metadata+", name", 1))
	}
	assert.Equal(t, "free", signUp(alice, "acme").Object().Labels["tenantplane.io/plan"])
	acme := alice.In(scope.ForOrganization("acme"))
	web := acme.Project("web")
	for _, metadata := range append(thePlatforms, "labels: {tenantplane.io/plan: null}") {
		alice.Want(http.StatusForbidden, http.MethodPatch, own, "metadata: {"+metadata+"}")
	}
	alice.Want(http.StatusForbidden, http.MethodPatch, own, "spec: {type: Personal}")
	alice.Want(http.StatusForbidden, http.MethodPatch, own+"/status", "status: {state: Pending}")
	replaced := alice.Want(http.StatusOK, http.MethodPut, own, fmt.Sprintf(
		"{apiVersion: resourcemanager.miloapis.com/v1alpha1, kind: Organization, metadata: {name: acme, resourceVersion: %q}, spec: {contactInfo: {name: Al}}}",
		alice.Get(own).Object().ResourceVersion))
	assert.Equal(t, "free Al", replaced.Object().Labels["tenantplane.io/plan"]+" "+replaced.Field("spec", "contactInfo", "name"))

	acme.Create(rbac+"/namespaces/organization-acme/rolebindings", binding("admin", "User", "bob"))
	s.As("bob").Want(http.StatusForbidden, http.MethodPatch, own, "spec: {contactInfo: {name: Bob}}")
	assert.Equal(t, http.StatusForbidden, signUp(s.As(""), "nobody").Code)
	assert.Equal(t, http.StatusUnauthorized, signUp(s.As(accountToken(web, "robot", "edit")), "robots").Code)
	assert.Equal(t, http.StatusForbidden, signUp(s.As(accountToken(s.Admin, "robot", "view")), "robots").Code)
}

func TestOnePersonSignsUpOnlySoOften(t *testing.T) {
	t.Parallel()
	s := startWithSignUp(t)
	alice := s.As("alice")
	s.Organization("taken", "bob")
	for range 4 {
		assert.Equal(t, http.StatusConflict, signUp(alice, "taken").Code, "a refusal takes no place")
		alice.Create(harness.Organizations+"?dryRun=All", harness.Manifest("Organization", "tried"))
	}
	answers := make([]harness.Response, 8)
	var running sync.WaitGroup
	for i := range answers {
		running.Go(func() { answers[i] = signUp(alice, fmt.Sprint("o", i)) })
	}
	running.Wait()
	answers = slices.DeleteFunc(answers, func(r harness.Response) bool { return r.Code == http.StatusForbidden })
	require.Len(t, answers, 3)

	first := answers[0].Object().Name
	alice.In(scope.ForOrganization(first)).Get(harness.Projects)
	alice.Delete(harness.Organizations + "/" + first)
	s.Admin.AwaitCode(http.StatusNotFound, harness.Organizations+"/"+first)
	place := "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases?labelSelector=tenantplane.io/signed-up=" + first
	assert.Contains(t, s.Admin.Get(place).Body, `"leaseDurationSeconds":7776000`)
	for _, name := range []string{first, "another"} {
		assert.Contains(t, signUp(alice, name).Body, "counts for 90 more days")
	}
	assert.Equal(t, http.StatusCreated, signUp(s.As("bob"), "bobs").Code)
	s.Admin.Delete(place)
	assert.Equal(t, http.StatusCreated, signUp(alice, "another").Code)
}

func TestTheRightToCreateOrganizationsIsBoundedWithSignUpClosed(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-organizations-per-user=1")
	assert.Contains(t, plugin{t: t, kubeconfig: s.As("alice").Kubeconfig()}.fails("signup acme"), "--signup-plan")
	s.Admin.Create(clusterRoles, "{metadata: {name: founder}, rules: [{apiGroups: ['*'], resources: [organizations], verbs: [create]}]}")
	s.Admin.Create(clusterRoleBindings, binding("founder", "User", "alice"))
	harness.Until(t, "the grant", func() bool { return signUp(s.As("alice"), "acme").Code == http.StatusCreated })
	assert.Contains(t, signUp(s.As("alice"), "second").Body, "--max-organizations-per-user")
}

func TestACustomerWhoIsSuspendedForMisconductMakesNothingNew(t *testing.T) {
	t.Parallel()
	s := startWithSignUp(t)
	signUp(s.As("alice"), "acme")
	acme := s.As("alice").In(scope.ForOrganization("acme"))
	acme.Project("web").Get(configMaps)
	operator, owner := plugin{t: t, kubeconfig: s.Kubeconfig()}, plugin{t: t, kubeconfig: acme.Kubeconfig()}
	signUp(s.As("alice"), "spare")
	s.As("alice").In(scope.ForOrganization("spare")).Project("unused")
	s.As("alice").Delete(harness.Organizations + "/spare")
	acme.Project("old")
	owner.run("delete old --yes")
	s.Admin.AwaitCode(http.StatusNotFound, harness.Organizations+"/spare")
	for _, reason := range []string{"Fraud", "Abuse"} {
		operator.run("suspend web --reason " + reason)
		assert.Contains(t, owner.fails("undelete old --organization acme"), "is suspended ("+reason+")")
		assert.Contains(t, owner.fails("undelete --organization spare"), "is suspended ("+reason+")")
		assert.Contains(t, owner.fails("create clone --from web"), "is suspended ("+reason+")")
		assert.Contains(t, owner.fails("signup fresh"), "is suspended ("+reason+")")
		s.Organization(strings.ToLower(reason), "bob").Project(strings.ToLower(reason))
		operator.run("resume web")
	}
	operator.run("suspend web --reason Billing")
	owner.run("create clone --from web")
	owner.run("undelete --organization spare")
}

func TestANameThatIsTakenIsNoObstacle(t *testing.T) {
	t.Parallel()
	s := startWithSignUp(t)
	other := s.Organization("other", "bob")
	other.Project("web")
	other.Project("gone").Get(configMaps)
	other.Delete(harness.Projects + "/gone")
	other.AwaitCode(http.StatusNotFound, harness.Projects+"/gone")

	alice := plugin{t: t, kubeconfig: s.As("alice").Kubeconfig()}
	takeTheOffer := func(line string) string {
		_, offer, found := strings.Cut(alice.fails(line), "This one is free: kubectl project ")
		require.True(t, found, line)
		alice.run(offer)
		return strings.Fields(offer)[1]
	}
	own := takeTheOffer("signup other")
	assert.Regexp(t, `^gone-\w{5}$`, takeTheOffer("create gone --organization "+own))
	web := takeTheOffer("create web --organization " + own)
	assert.NotContains(t, alice.fails("create "+web+" --organization "+own), "is free", "it is their own")
	assert.Regexp(t, `/pr-\w{5} created`, alice.run("create pr- --generate-name --organization "+own))
	assert.Regexp(t, `/x{50}\w{5} created`, alice.run("create "+strings.Repeat("x", 60)+" --generate-name --organization "+own))
}

func TestAMemberLeaves(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme, grants := s.Organization("acme", "alice"), rbac+"/namespaces/organization-acme/rolebindings"
	web, shop, elsewhere := acme.Project("web"), acme.Project("shop"), s.Organization("other", "bob").Project("elsewhere")
	web.Create(clusterRoleBindings, "{metadata: {name: team}, roleRef: {kind: ClusterRole, name: edit}, subjects: [{kind: User, name: carol}, {kind: User, name: bob}]}")
	shop.Create(roleBindings, binding("edit", "User", "carol"))
	elsewhere.Create(clusterRoleBindings, binding("edit", "User", "carol"))
	acme.Create(grants, binding("view", "User", "carol"))
	acme.Create(grants, binding("view", "Group", "auditors"))
	carol := s.As("carol")

	carol.Delete(ownMemberships + "/project-shop?dryRun=All")
	carol.InProject("shop").Get(secrets)
	assert.Contains(t, carol.Delete(ownMemberships+"/project-shop").Header.Get("Warning"), "you still have view in Organization acme")
	carol.InProject("shop").Want(http.StatusForbidden, http.MethodGet, secrets, "")
	carol.InProject("web").Get(secrets)
	shop.AwaitWithout(roleBindings, "edit-carol")

	assert.Contains(t, carol.Delete(ownMemberships+"/organization-acme").Header.Get("Warning"), "auditors")
	carol.InProject("web").Want(http.StatusForbidden, http.MethodGet, secrets, "")
	s.As("bob").InProject("web").Get(secrets)
	carol.InProject("elsewhere").Get(secrets)
	for _, name := range []string{"organization-acme", "organization-none", "project-"} {
		carol.Want(http.StatusNotFound, http.MethodDelete, ownMemberships+"/"+name, "")
	}
	web.AwaitBody(activities+"?fieldSelector=actor=carol", "team")

	assert.Contains(t, s.As("alice").Want(http.StatusForbidden, http.MethodDelete, ownMemberships+"/organization-acme", "").Body, "no owner")
	assert.Contains(t, web.Get(clusterRoleBindings).Body, "alice", "the last owner loses nothing")
	acme.Create(grants, binding("tenantplane:owner", "User", "bob"))
	s.As("alice").Delete(ownMemberships + "/organization-acme")
	web.Want(http.StatusForbidden, http.MethodGet, secrets, "")
}
