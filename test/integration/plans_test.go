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

func planManifest(name, limits string) string {
	return fmt.Sprintf("{apiVersion: tenantplane.io/v1alpha1, kind: Plan, metadata: {name: %s}, spec: {limits: {%s}}}", name, limits)
}

func onPlan(name string) string { return "metadata: {labels: {tenantplane.io/plan: " + name + "}}" }

func TestPlansAndUsage(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	widgets, acme := defineWidgets(s), s.Organization("acme", "alice")
	web, _ := acme.Project("web"), s.Organization("other", "bob").Project("foreign")
	limitOf := func(resource string, limit int) string {
		return fmt.Sprintf(`"resource":%q,"version":"v1","kind":"Widget","objects":1,"objectsLimit":%d,`, resource, limit)
	}

	assert.Contains(t, s.Admin.Want(http.StatusUnprocessableEntity, http.MethodPatch, harness.Organizations+"/acme", onPlan("small")).Body, "plan not found")
	assert.Contains(t, warnings(s.Admin.Create(plans, planManifest("typo", "objects: {widgets: 1}"))), "PLURAL.GROUP")
	s.Admin.Create(plans, planManifest("small", "bytes: 1Mi, watches: 1, objects: {widgets.example.com: 1}"))
	s.Admin.Create(plans, planManifest("large", "objectsPerKind: 7"))
	s.Admin.Patch(harness.Organizations+"/acme", onPlan("small"))
	acme.Want(http.StatusForbidden, http.MethodPatch, harness.Projects+"/web", onPlan("large"))

	web.Create(widgets, widget("name: a"))
	web.AwaitBody(usages+"/web", limitOf("widgets.example.com", 1))
	assert.Contains(t, web.Want(http.StatusForbidden, http.MethodPost, widgets, widget("name: b")).Body, "set by the plan small), with 1 in use")
	open := web.Watch(configMaps)
	assert.Contains(t, web.Want(http.StatusTooManyRequests, http.MethodGet, configMaps+"?watch=true", "").Body, "set by the plan small), with 1 in use")
	open.Stop()

	s.Admin.Patch(plans+"/small", "spec: {limits: {objects: {widgets.example.com: 0}}}")
	web.AwaitBody(usages+"/web", limitOf("widgets.example.com", 0))
	web.Patch(widgets+"/a", "status: {}")
	s.Admin.Patch(harness.Projects+"/web", onPlan("large"))
	used := web.AwaitBody(usages+"/web", limitOf("widgets.example.com", 7))
	assert.Equal(t, []string{"large", "1.048576e+06"}, []string{used.Field("plan"), used.Field("bytesLimit")})
	s.Admin.Patch(harness.Projects+"/web", "metadata: {annotations: {tenantplane.io/max-objects-per-kind: '9'}}")
	web.AwaitBody(usages+"/web", limitOf("widgets.example.com", 9))

	assert.Equal(t, []string{"web"}, acme.Get(usages).Names())
	assert.Equal(t, []string{"foreign", "web"}, s.Admin.In(scope.ForAllProjects()).Get(usages).Names())
	assert.Equal(t, []string{"web"}, s.Admin.In(scope.ForAllProjects()).Get(usages+"?labelSelector=tenantplane.io/plan").Names())
	for _, c := range []*harness.Client{web, acme} {
		c.Want(http.StatusNotFound, http.MethodGet, usages+"/foreign", "")
		assert.Empty(t, c.Get(usages+"?fieldSelector=metadata.name=foreign").Names())
	}

	require.Zero(t, s.Stop())
	s.Start()
	assert.Equal(t, "large", web.Get(usages+"/web").Field("plan"))
	assert.Contains(t, s.Admin.Want(http.StatusForbidden, http.MethodDelete, plans+"/small", "").Body, "Organization acme")
	assert.Contains(t, s.Admin.Want(http.StatusForbidden, http.MethodDelete, plans+"/large", "").Body, "Project web")
	s.Admin.Delete(plans + "/typo")
	assert.Equal(t, "Migrated 2 plans.tenantplane.io.\n", operate(t, s, 0, "migrate plans.tenantplane.io").Stdout)
}

func TestProjectsInheritTheirOrganizationsLabels(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, enforcementOn)
	acme := s.Organization("acme", "alice")
	web, own := acme.Project("web"), acme.Project("own")
	s.CRD("example.com", "Widget", "Namespaced", "Platform")
	const widgets = "/apis/example.com/v1/namespaces/default/widgets"
	s.Admin.Create(harness.Policies, policyManifest("gold",
		"{projectSelector: {matchLabels: {tenantplane.io/tier: gold}}, rules: [{group: example.com, resources: [widgets], contexts: [Project]}]}"))
	s.Admin.Patch(harness.Projects+"/own", "metadata: {labels: {tenantplane.io/tier: tin}}")
	s.Admin.Patch(harness.Organizations+"/acme", "metadata: {labels: {tenantplane.io/tier: gold}}")

	web.AwaitCode(http.StatusOK, widgets)
	own.Want(http.StatusNotFound, http.MethodGet, widgets, "")
	operate(t, s, 0, "policy explain widgets.example.com --project web")
	web.Create(widgets, widget("name: stranded"))

	operator := s.Admin.InProject("web")
	tenants, operators := web.Watch(widgets), operator.Watch(widgets)
	s.Admin.Patch(harness.Organizations+"/acme", "metadata: {labels: {tenantplane.io/tier: null}}")
	assert.Equal(t, []string{"ADDED stranded"}, tenants.Rest())
	web.Want(http.StatusNotFound, http.MethodGet, widgets, "")
	s.As("bob").InProject("web").Want(http.StatusForbidden, http.MethodGet, widgets, "")
	assert.Equal(t, []string{"stranded"}, operator.Get(widgets).Names())
	operator.Want(http.StatusNotFound, http.MethodPost, widgets, widget("name: new"))
	operator.Delete(widgets + "/stranded")
	assert.Equal(t, []string{"ADDED stranded", "DELETED stranded"}, []string{operators.Next().String(), operators.Next().String()})
}

func TestAPolicyThatOverridesTheRBACLabelSaysSo(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	s.Organization("acme", "alice").Project("web")
	s.Admin.Patch(harness.Projects+"/web", "metadata: {labels: {tenantplane.io/self-service-rbac: 'true'}}")
	s.Admin.Create(harness.Policies, policyManifest("core", "{rules: [{group: rbac.authorization.k8s.io, resources: ['*'], contexts: [Platform]}]}"))
	const said = "tenantplane.io/self-service-rbac=true has no effect: spec.rules[0] of policy core"
	s.Admin.AwaitBody(harness.Policies+"/core", said)
	assert.Contains(t, operate(t, s, 1, "policy explain roles --project web").Stdout, said)
}
