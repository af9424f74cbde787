package integration_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const holds = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"

func deleteAndWait(s *harness.Server, by *harness.Client, path string) {
	by.Delete(path)
	s.Admin.AwaitCode(http.StatusNotFound, path)
}

func TestANameIsNotHandedOn(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.Admin.Create(clusterRoles, "{metadata: {name: sign-up}, rules: [{apiGroups: [resourcemanager.miloapis.com], resources: [organizations], verbs: [create]}]}")
	s.Admin.Create(clusterRoleBindings, binding("sign-up", "Group", "system:authenticated"))
	acme, other, web := s.Organization("acme", "alice"), s.Organization("other", "bob"), harness.Manifest("Project", "web")
	for range 2 {
		acme.Project("web")
		deleteAndWait(s, acme, harness.Projects+"/web")
		refusal := other.Want(http.StatusForbidden, http.MethodPost, harness.Projects, web).Body
		assert.Contains(t, refusal, "held")
		assert.NotContains(t, refusal, "acme")
	}

	deleteAndWait(s, s.Admin, harness.Organizations+"/acme")
	s.As("bob").Want(http.StatusForbidden, http.MethodPost, harness.Organizations, harness.Manifest("Organization", "acme"))
	assert.Contains(t, s.As("alice").Want(http.StatusForbidden, http.MethodPost, harness.Organizations, `{apiVersion: resourcemanager.miloapis.com/v1alpha1, kind: Organization,
  metadata: {name: acme, annotations: {tenantplane.io/max-projects: "9999"}}}`).Body, "only the platform's operators", "nor does signing up set limits")
	s.As("alice").Create(harness.Organizations, harness.Manifest("Organization", "acme"))
	acme.Create(harness.Projects+"?dryRun=All", web)

	assert.Contains(t, warnings(s.Admin.In(scope.ForOrganization("other")).Create(harness.Projects, web)), "held for the organization acme")
	other.InProject("web").Get(secrets)
	deleteAndWait(s, other, harness.Projects+"/web")
	acme.Want(http.StatusForbidden, http.MethodPost, harness.Projects, web)
	assert.Equal(t, "7.776e+06", s.Admin.Get(holds+"/held.project.web").Field("spec", "leaseDurationSeconds"), "90 days")
	s.Admin.Patch(holds+"/held.project.web", "spec: {renewTime: '2001-01-01T00:00:00.000000Z'}")
	acme.Project("web")
}

func TestAnOrganizationHoldsOnlySoManyNames(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-projects-per-organization=5")
	acme := s.Organization("acme", "alice")
	for i := range 100 {
		s.Admin.Create(holds, fmt.Sprintf(`{metadata: {name: held.project.old-%d, labels: {tenantplane.io/held-for: acme}}, spec: {renewTime: %q, leaseDurationSeconds: %d}}`,
			i, time.Now().UTC().Format(metav1.RFC3339Micro), 3600+60*i))
	}
	acme.Project("web")
	deleteAndWait(s, acme, harness.Projects+"/web")
	held := s.Admin.Get(holds + "?labelSelector=tenantplane.io/held-for=acme").Names()
	assert.Len(t, held, 100)
	assert.Contains(t, held, "held.project.web")
	assert.NotContains(t, held, "held.project.old-0")
}
