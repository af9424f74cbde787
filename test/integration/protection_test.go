package integration_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	protect   = "metadata: {annotations: {tenantplane.io/protect: 'true'}}"
	unprotect = "metadata: {annotations: {tenantplane.io/protect: null}}"
)

func assertProtected(t *testing.T, c *harness.Client, path, what string) {
	t.Helper()
	assert.Contains(t, c.Want(http.StatusForbidden, http.MethodDelete, path, "").Field("message"), what, path)
}

func TestWhatIsProtectedStaysWithWhateverHoldsIt(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.EncryptWith(t, "key"))
	defineWidgets(s)
	acme := s.Organization("acme", "alice")
	web := acme.Project("web")
	const shop, project = namespaces + "/shop", harness.Projects + "/web"
	web.Create(namespaces, named("shop"))
	for collection, body := range map[string]string{shop + "/configmaps": named("x"), shop + "/secrets": named("x"), "/apis/example.com/v1/namespaces/shop/widgets": widget("name: x")} {
		web.Create(collection, body)
		web.Want(http.StatusUnprocessableEntity, http.MethodPatch, collection+"/x", "metadata: {annotations: {tenantplane.io/protect: 'yes'}}")
		web.Patch(collection+"/x", protect)
		assertProtected(t, s.Admin.InProject("web"), collection+"/x", "remove its annotation")
		assertProtected(t, web, collection, "is protected")
		assertProtected(t, web, shop, `"shop/x"`)
		assertProtected(t, acme, project, `"shop/x"`)
		web.Patch(collection+"/x", unprotect)
		web.Delete(shop + "?dryRun=All")
	}
	web.Patch("/apis/example.com/v1/namespaces/shop/widgets/x", protect)
	s.Admin.Patch(harness.CRDs+"/widgets.example.com", "metadata: {annotations: {tenantplane.io/delete-projects-objects: 'true'}}")
	assertProtected(t, s.Admin, harness.CRDs+"/widgets.example.com", "Project web")

	// The platform's protection holds against everybody, and a tenant's does not hold against the platform.
	s.Admin.Patch(project, protect)
	acme.Want(http.StatusForbidden, http.MethodPatch, project, unprotect)
	acme.Patch(project, "metadata: {annotations: {tenantplane.io/protected-by: tenant}}")
	assertProtected(t, s.Admin, project, "is protected")
	assertProtected(t, s.Admin, harness.Organizations+"/acme", "Project web")
	s.Admin.Patch(project, unprotect)
	acme.Patch(project, protect)
	assertProtected(t, acme, project, "Project web is protected")
	s.Admin.Delete(project + "?dryRun=All")
	s.Admin.Patch(project, "metadata: {annotations: {tenantplane.io/protected-by: null}}")
	acme.Want(http.StatusForbidden, http.MethodPatch, project, unprotect)
	s.Admin.Patch(project, unprotect)
	acme.Patch(project, protect)
	assert.Contains(t, warnings(web.Create(configMaps, "metadata: {name: slip, labels: {tenantplane.io/protect: 'true'}}")), "a label does not")
	acme.Patch(rbac+"/namespaces/organization-acme/rolebindings/tenantplane:owner", protect)
	s.Admin.Patch(harness.Organizations+"/acme", protect)
	assertProtected(t, s.Admin, harness.Organizations+"/acme", "is protected")
	s.Admin.Patch(harness.Organizations+"/acme", unprotect)
	deleteAndWait(s, s.Admin, harness.Organizations+"/acme")
}

func TestABackendsObjectCanBeProtected(t *testing.T) {
	t.Parallel()
	s, _ := harness.StartWithExampleBackend(t)
	acme := s.Organization("acme", "alice")
	web := acme.Project("web")
	web.Create(harness.Notes, "{apiVersion: notes.example.com/v1, kind: Note, metadata: {name: x, annotations: {tenantplane.io/protect: 'true'}}}")
	assertProtected(t, web, harness.Notes+"/x", "is protected")
	assertProtected(t, web, harness.Notes, "is protected")
	assertProtected(t, acme, harness.Projects+"/web", `"default/x"`)
	deleteAndWait(s, s.Admin, harness.Projects+"/web")
}

func TestAnOwnerCannotDestroyWhatASuspensionKeeps(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	web := acme.Project("web")
	web.Create(namespaces, named("shop"))
	web.Create(secrets, named("x"))
	web.Create(roleBindings, binding("edit", "User", "bob"))
	operator := plugin{t: t, kubeconfig: s.Admin.Kubeconfig()}
	operator.run("suspend web --reason Billing")
	for _, reason := range []string{"Fraud", "Abuse", "Compliance"} {
		acme.Delete(harness.Projects + "/web?dryRun=All")
		operator.run("suspend web --reason " + reason)
		assertSuspended(t, acme, http.MethodDelete, harness.Projects+"/web", "")
		for _, path := range []string{namespaces + "/shop", secrets, secrets + "/x"} {
			assertSuspended(t, web, http.MethodDelete, path, "")
		}
		web.Delete(roleBindings + "/edit-bob?dryRun=All")
		s.Admin.Delete(harness.Projects + "/web?dryRun=All")
		assert.Contains(t, operator.fails("resume web"), reason)
		assert.Contains(t, operator.run("resume web --reason "+reason), "still suspended for Billing")
	}
	owner := s.Admin.InProject("web").Create(serviceAccounts, named("owner")).Object()
	s.Admin.InProject("web").Patch(secrets+"/x", fmt.Sprintf("metadata: {ownerReferences: [{apiVersion: v1, kind: ServiceAccount, name: owner, uid: %s}]}", owner.UID))
	operator.run("suspend web --reason Fraud")
	web.Delete(serviceAccounts + "/owner")
	harness.Until(t, "the collector's refusal", func() bool { return strings.Contains(s.Logs(), "is suspended (Fraud)") })
	web.Get(secrets + "/x")
	assert.Contains(t, operator.run("resume web --all"), "Billing, Fraud")
}
