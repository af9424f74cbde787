package integration_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	initialized = "tenantplane.io/initialized"
	notReady    = `{"status":{"conditions":[{"type":"Ready","status":"False","reason":"Test","message":"","lastTransitionTime":"2026-01-01T00:00:00Z"}]}}`
)

func asTheServer(s *harness.Server) *harness.Client {
	return s.Admin.With("Impersonate-User", "system:apiserver", "Impersonate-Group", "system:masters")
}

// turnNotReady sets Ready to false, and waits until the controller has turned it back.
func turnNotReady(s *harness.Server, tenant string) {
	asTheServer(s).Patch(tenant+"/status", notReady)
	s.Admin.AwaitWithout(tenant, `"reason":"Test"`)
}

func TestATenantThatStopsBeingReadyLosesNothing(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme, widgets := s.Organization("acme", "alice"), defineWidgets(s)
	a := acme.Project("a")
	a.Create(configMaps, named("kept"))
	a.Create(secrets, named("kept"))
	a.Create(widgets, widget("name: kept"))
	a.Create(clusterRoleBindings, binding("view", "User", "bob"))
	// Its owner has given the project away, and set-up must not give it back.
	a.Delete(clusterRoleBindings + "/tenantplane:owner")
	contents := func() (objects []metav1.PartialObjectMetadata) {
		for _, collection := range []string{namespaces, configMaps, secrets, widgets, clusterRoleBindings} {
			objects = append(objects, s.Admin.InProject("a").Get(collection).List().Items...)
		}
		return append(objects, acme.Get(rbac+"/rolebindings").List().Items...)
	}
	before := contents()
	require.Len(t, before, 6)

	turnNotReady(s, harness.Projects+"/a")
	turnNotReady(s, harness.Organizations+"/acme")
	assert.Equal(t, before, contents())
}

func TestTheRecordOfInitializationCannotBeUndoneOrForged(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	acme.Project("a").Get(configMaps)
	project := harness.Projects + "/a"
	uid := string(s.Admin.Get(project).Object().UID)

	for name, caller := range map[string]*harness.Client{"its owner": acme, "an operator": s.Admin, "the server": asTheServer(s)} {
		for _, value := range []string{`null`, `""`, `"other"`} {
			patched := caller.Patch(project, fmt.Sprintf(`{"metadata":{"annotations":{%q:%s}}}`, initialized, value))
			assert.Equal(t, uid, patched.Object().Annotations[initialized], "%s set it to %s", name, value)
		}
	}

	copied := acme.Create(harness.Projects, fmt.Sprintf(
		"{apiVersion: resourcemanager.miloapis.com/v1alpha1, kind: Project, metadata: {name: b, annotations: {%s: %s}}}", initialized, uid))
	assert.NotContains(t, copied.Object().Annotations, initialized)
	assert.Equal(t, []string{"default"}, acme.InProject("b").Get(namespaces).Names(), "a copied manifest is set up as any other")
}
