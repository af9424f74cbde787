// Package integration_test drives the real binary, on real etcd, with real clients.
package integration_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	namespaces          = "/api/v1/namespaces"
	configMaps          = "/api/v1/namespaces/default/configmaps"
	secrets             = "/api/v1/namespaces/default/secrets"
	serviceAccounts     = "/api/v1/namespaces/default/serviceaccounts"
	leases              = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
	rbac                = "/apis/rbac.authorization.k8s.io/v1"
	clusterRoles        = rbac + "/clusterroles"
	clusterRoleBindings = rbac + "/clusterrolebindings"
	roleBindings        = rbac + "/namespaces/default/rolebindings"
	accessReviews       = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
	whoAmI              = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
	admissionConfig     = "/apis/admissionregistration.k8s.io/v1/"

	enforcementOn   = "--feature-gates=DiscoveryContextFilter=true,DiscoveryContextEnforcement=true"
	auditEverything = "apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [RequestReceived]\nrules: [{level: Metadata}]"
	hold            = "example.com/hold"
	release         = `{"metadata":{"finalizers":null}}`
)

// named is the body of any built-in kind that needs only a name.
func named(name string) string { return fmt.Sprintf("metadata: {name: %q}", name) }

func held(name string) string {
	return fmt.Sprintf("metadata: {name: %q, finalizers: [%s]}", name, hold)
}

func widget(metadata string) string {
	return fmt.Sprintf("{apiVersion: example.com/v1, kind: Widget, metadata: {%s}}", metadata)
}

// defineWidgets returns the collection in the default namespace.
func defineWidgets(s *harness.Server) string {
	s.CRD("example.com", "Widget", "Namespaced", "")
	return "/apis/example.com/v1/namespaces/default/widgets"
}

// letProjectsWriteStatus is for a kind of example.com whose controller runs in each project.
func letProjectsWriteStatus(t *testing.T, s *harness.Server, resource string) {
	s.Admin.Patch(harness.CRDs+"/"+resource+".example.com", "metadata: {annotations: {tenantplane.io/status-writers: project}}")
	review := `spec: {user: nobody, resourceAttributes: {verb: patch, group: example.com, resource: ` + resource + `, subresource: status},
  extra: {iam.miloapis.com/parent-api-group: [resourcemanager.miloapis.com], iam.miloapis.com/parent-type: [Project], iam.miloapis.com/parent-name: [any]}}`
	harness.Until(t, "the annotation", func() bool { return !strings.Contains(s.Admin.Create(accessReviews, review).Body, "status-writers") })
}

// binding is the body of a RoleBinding or a ClusterRoleBinding.
func binding(clusterRole, subjectKind, subject string) string {
	namespace := ""
	if subjectKind == "ServiceAccount" {
		namespace = "default"
	}
	return fmt.Sprintf("{metadata: {name: %q}, roleRef: {kind: ClusterRole, name: %q}, subjects: [{kind: %s, name: %q, namespace: %q}]}",
		clusterRole+"-"+subject, clusterRole, subjectKind, subject, namespace)
}

func policyManifest(name, spec string) string {
	return fmt.Sprintf("apiVersion: discovery.miloapis.com/v1alpha1\nkind: DiscoveryContextPolicy\nmetadata: {name: %s}\nspec: %s\n", name, spec)
}

var hideLeases = policyManifest("tidy", "{rules: [{group: coordination.k8s.io, resources: [leases], contexts: [Platform]}]}")

// accountToken creates a service account with a role in the whole project, and returns a token.
func accountToken(c *harness.Client, name, clusterRole string) string {
	c.Create(serviceAccounts, named(name))
	c.Create(clusterRoleBindings, binding(clusterRole, "ServiceAccount", name))
	return c.Create(serviceAccounts+"/"+name+"/token", "spec: {}").Field("status", "token")
}

// deleteWithProjectsObjects deletes a CRD of the platform's whatever projects hold.
func deleteWithProjectsObjects(s *harness.Server, crd string) {
	s.Admin.Patch(crd, "metadata: {annotations: {tenantplane.io/delete-projects-objects: 'true'}}")
	s.Admin.Delete(crd)
}

func aggregated(c *harness.Client) *harness.Client {
	return c.With("Accept", discovery.AcceptV2+","+discovery.AcceptV1)
}

type servedResource struct {
	schema.GroupVersionResource
	namespaced bool
}

// discover lists resources and subresources as client-go finds them.
func discover(t *testing.T, c *harness.Client) (resources []servedResource) {
	_, lists, err := c.Kube().Discovery().ServerGroupsAndResources()
	require.NoError(t, err)
	for _, list := range lists {
		for _, r := range list.APIResources {
			resources = append(resources, servedResource{
				GroupVersionResource: schema.FromAPIVersionAndKind(list.GroupVersion, "").GroupVersion().WithResource(r.Name),
				namespaced:           r.Namespaced,
			})
		}
	}
	return resources
}

func apiserver(t *testing.T, args ...string) harness.Result {
	return harness.Run(t, exec.Command(harness.Binary(t, "cmd/apiserver"), args...))
}
