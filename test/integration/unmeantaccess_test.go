package integration_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/cert"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const ownersBinding = clusterRoleBindings + "/tenantplane:owner"

func TestAnOperatorDoesNotBecomeACustomersOwner(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--token-auth-file", harness.WriteFile(t, "tokens.csv", "admin,admin,1\ncarol,carol,2\nbob,bob,3\nforged,system:tenantplane:admin,4\n"))
	s.Admin.Create(clusterRoleBindings, binding("cluster-admin", "User", "carol"))
	s.As("carol").AwaitCode(http.StatusOK, harness.Organizations)
	for name, operator := range map[string]*harness.Client{"by-admin": s.Admin, "by-carol": s.As("carol")} {
		operator.Create(harness.Organizations, harness.Manifest("Organization", name))
		organization := operator.In(scope.ForOrganization(name))
		assert.Empty(t, organization.Project(name).Get(clusterRoleBindings).Names())
		assert.Empty(t, organization.Get(rbac+"/rolebindings").Names())
	}
	s.Admin.Delete(clusterRoleBindings + "/cluster-admin-carol")
	s.As("carol").InProject("by-carol").AwaitCode(http.StatusForbidden, secrets)
	s.As("admin").InProject("by-admin").Want(http.StatusForbidden, http.MethodGet, secrets, "")
	s.As("forged").Want(http.StatusUnauthorized, http.MethodPost, whoAmI, "{}")

	// Whoever a grant does not cover still owns what they create, and an operator can find and undo that.
	web := s.Organization("acme", "bob").Project("web")
	operator := plugin{t: t, kubeconfig: s.Admin.Kubeconfig()}
	assert.Regexp(t, `bob +Organization +acme\nbob +Project +web\n$`, operator.run("creators"))
	assert.Empty(t, operator.run("creators carol --remove"))
	web.Get(ownersBinding)
	assert.Contains(t, operator.run("creators bob --remove"), "REMOVED")
	web.AwaitCode(http.StatusForbidden, secrets)
	assert.Empty(t, operator.run("creators"))
}

func planWithTemplate(template string) string {
	return "{apiVersion: tenantplane.io/v1alpha1, kind: Plan, metadata: {name: starter}, spec: {template: " + template + "}}"
}

const asTemplate = "metadata: {labels: {tenantplane.io/template: 'true'}}"

func TestATemplateLetsNobodyIn(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	template := s.Organization("ours", "carol").Project("blueprint")
	accountToken(template, "robot", "view")
	template.Create(clusterRoleBindings, `{metadata: {name: mixed}, roleRef: {kind: ClusterRole, name: edit},
  subjects: [{kind: User, name: bob}, {kind: Group, name: auditors}, {kind: ServiceAccount, name: robot, namespace: default}]}`)
	template.Create(roleBindings, binding("admin", "User", "bob"))
	assert.Contains(t, s.Admin.Want(http.StatusUnprocessableEntity, http.MethodPost, plans, planWithTemplate("blueprint")).Body, "tenantplane.io/template=true")
	s.Admin.Patch(harness.Projects+"/blueprint", asTemplate)
	s.Admin.Create(plans, planWithTemplate("blueprint"))

	acme := s.Organization("acme", "alice")
	s.Admin.Patch(harness.Organizations+"/acme", onPlan("starter"))
	web := acme.Project("web")
	assert.Equal(t, []string{"mixed", "tenantplane:owner", "view-robot"}, web.Get(clusterRoleBindings).Names())
	for _, member := range []string{"bob", "carol"} {
		s.As(member).InProject("web").Want(http.StatusForbidden, http.MethodGet, secrets, "")
	}

	assert.Contains(t, s.Admin.Want(http.StatusForbidden, http.MethodDelete, harness.Projects+"/blueprint", "").Body, "plan starter")
	s.Admin.Want(http.StatusForbidden, http.MethodDelete, harness.Organizations+"/ours", "")
	s.Admin.Want(http.StatusForbidden, http.MethodPatch, harness.Projects+"/blueprint", "metadata: {labels: {tenantplane.io/template: null}}")

	// A plan may be written first. What then takes the name is still not copied, even after a restart.
	s.Admin.Patch(plans+"/starter", "spec: {template: later}")
	s.Admin.In(scope.ForOrganization("ours")).Project("later")
	require.Zero(t, s.Stop())
	s.Start()
	acme.Create(harness.Projects, harness.Manifest("Project", "db"))
	acme.AwaitBody(harness.Projects+"/db", "lacks the label")
}

func TestOnlyThePlatformOpensATenantToEverybody(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	web, everybody := acme.Project("web"), binding("view", "Group", "system:authenticated")
	assert.Contains(t, web.Want(http.StatusForbidden, http.MethodPost, clusterRoleBindings, everybody).Body, "every other customer")
	web.Want(http.StatusForbidden, http.MethodPost, roleBindings, everybody)
	web.Want(http.StatusForbidden, http.MethodPost, roleBindings, binding("view", "Group", "tenantplane:machines"))
	acme.Want(http.StatusForbidden, http.MethodPost, rbac+"/namespaces/organization-acme/rolebindings", everybody)
	web.Want(http.StatusForbidden, http.MethodPatch, ownersBinding, "subjects: [{kind: Group, name: 'system:authenticated'}]")

	s.Admin.InProject("web").Create(clusterRoleBindings, everybody)
	s.As("bob").InProject("web").Get(configMaps)
	web.Patch(clusterRoleBindings+"/view-system:authenticated", "metadata: {labels: {seen: 'yes'}}")
}

func TestAGrantForOnesOwnContextHoldsNowhereElse(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--token-auth-file", harness.WriteFile(t, "tokens.csv", "alice,alice,alice-uid\nbob,bob,bob-uid,system:tenantplane:own-context\n"))
	const group = "/apis/notification.miloapis.com/v1/"
	for _, kind := range []string{"Contact", "ContactGroup"} {
		s.Admin.Create(harness.CRDs, fmt.Sprintf(`{metadata: {name: %[1]ss.notification.miloapis.com}, spec: {group: notification.miloapis.com, scope: Cluster,
  names: {kind: %[2]s, plural: %[1]ss}, versions: [{name: v1, served: true, storage: true,
  schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, strings.ToLower(kind), kind))
		s.Admin.AwaitCode(http.StatusOK, group+strings.ToLower(kind)+"s")
	}
	create := func(c *harness.Client, kind, name, spec string) {
		c.Create(group+strings.ToLower(kind)+"s", fmt.Sprintf("{apiVersion: notification.miloapis.com/v1, kind: %s, metadata: {name: %s}, spec: {%s}}", kind, name, spec))
	}
	s.Admin.Create(clusterRoles, "{metadata: {name: own}, rules: [{apiGroups: [notification.miloapis.com], resources: ['*'], verbs: ['*']}]}")
	s.Admin.Create(clusterRoleBindings, binding("own", "Group", "system:tenantplane:own-context"))
	alice := s.As("alice").In(scope.ForUser("alice-uid"))
	alice.AwaitCode(http.StatusOK, group+"contacts")
	create(alice, "Contact", "mine", "subject: {kind: User, name: alice-uid}")
	create(s.Admin, "Contact", "nobodys", "")
	create(s.Admin, "ContactGroup", "news", "visibility: public")
	create(s.Admin, "ContactGroup", "suspects", "visibility: private")

	assert.Equal(t, []string{"mine"}, alice.Get(group+"contacts").Names())
	assert.Equal(t, []string{"news"}, alice.Get(group+"contactgroups").Names())
	alice.Want(http.StatusNotFound, http.MethodGet, group+"contactgroups/suspects", "")
	for _, method := range []string{http.MethodGet, http.MethodPatch, http.MethodDelete} {
		alice.Want(http.StatusNotFound, method, group+"contacts/nobodys", "spec: {subject: {kind: User, name: alice-uid}}")
	}
	s.Organization("acme", "alice").Project("web")
	for _, elsewhere := range []*harness.Client{s.As("alice"), s.As("bob"), s.As("bob").InProject("web"), s.As("bob").In(scope.ForUser("alice-uid"))} {
		elsewhere.Want(http.StatusForbidden, http.MethodGet, group+"contacts", "")
	}
}

func TestCredentialsDoNotLastForEver(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	web := s.Organization("acme", "alice").Project("web")
	web.Create(serviceAccounts, named("robot"))
	expiry, err := time.Parse(time.RFC3339, web.Create(serviceAccounts+"/robot/token", "spec: {expirationSeconds: 3153600000}").Field("status", "expirationTimestamp"))
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now().Add(365*24*time.Hour), expiry, time.Hour)

	for lifetime, flags := range map[time.Duration][]string{24 * time.Hour: nil, time.Hour: {"--duration=1h"}} {
		printed := apiserver(t, append([]string{"admin-kubeconfig", "--pki-dir", filepath.Join(s.Dir, "pki"), "--server", s.Admin.Config.Host}, flags...)...)
		admin := harness.FromKubeconfig(t, harness.WriteFile(t, "kubeconfig", printed.Stdout))
		admin.Get(secrets)
		certificates, err := cert.ParseCertsPEM(admin.Config.CertData)
		require.NoError(t, err)
		assert.WithinDuration(t, time.Now().Add(lifetime), certificates[0].NotAfter, 10*time.Minute)
	}
}

func TestATokenThatIsCommentedOutDoesNotSignIn(t *testing.T) {
	t.Parallel()
	said := harness.New(t).Refuses("--token-auth-file", harness.WriteFile(t, "tokens.csv", "first,ann,1\n#s3cret,ben,2\n"))
	assert.Contains(t, said, "line 2 looks like a comment")
	assert.NotContains(t, said, "s3cret")
}
