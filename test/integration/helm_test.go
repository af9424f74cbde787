package integration_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/restmapper"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// TestWhatHelmDoes makes the calls of an install, an upgrade, a rollback and an uninstall.
func TestWhatHelmDoes(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, enforcementOn)
	owner, widgets := s.Organization("acme", "alice").Project("a"), defineWidgets(s)
	s.Admin.Patch(harness.Projects+"/a", "metadata: {labels: {tenantplane.io/self-service-rbac: 'true'}}")
	tenant := s.As(accountToken(owner, "helm", "admin")).InProject("a")
	tenant.AwaitBody("/apis", "rbac.authorization.k8s.io")
	tenant.AwaitBody("/openapi/v3", "example.com")
	harness.Until(t, "admin to cover widgets", func() bool {
		return tenant.Do(http.MethodPost, widgets+"?dryRun=All", widget("name: w")).Code == http.StatusCreated
	})

	_, err := tenant.Kube().Discovery().ServerVersion()
	require.NoError(t, err)
	groups, err := restmapper.GetAPIGroupResources(tenant.Kube().Discovery())
	require.NoError(t, err)
	mapper, client := restmapper.NewDiscoveryRESTMapper(groups), dynamic.NewForConfigOrDie(tenant.Config)
	eachObject := func(visit func(dynamic.ResourceInterface, *unstructured.Unstructured)) {
		for _, manifest := range []string{
			"{apiVersion: v1, kind: ConfigMap}", "{apiVersion: v1, kind: Secret}", "{apiVersion: v1, kind: ServiceAccount}", "{apiVersion: example.com/v1, kind: Widget}",
			`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]}`,
		} {
			object := &unstructured.Unstructured{}
			require.NoError(t, yaml.Unmarshal([]byte(manifest), object))
			object.SetName("app")
			mapping, err := mapper.RESTMapping(object.GroupVersionKind().GroupKind())
			require.NoError(t, err)
			visit(client.Resource(mapping.Resource).Namespace("default"), object)
		}
	}

	for revision, version := range []string{"1", "2", "1"} {
		assert.Len(t, tenant.Get(secrets+"?labelSelector=owner=helm").Names(), revision)
		tenant.Create(secrets, fmt.Sprintf("{metadata: {name: sh.helm.release.v1.app.v%d, labels: {owner: helm}}, type: helm.sh/release.v1}", revision+1))
		eachObject(func(objects dynamic.ResourceInterface, object *unstructured.Unstructured) {
			object.SetLabels(map[string]string{"version": version})
			applied, err := objects.Apply(t.Context(), "app", object, metav1.ApplyOptions{FieldManager: "helm"})
			require.NoError(t, err)
			assert.Equal(t, version, applied.GetLabels()["version"])
		})
	}
	eachObject(func(objects dynamic.ResourceInterface, _ *unstructured.Unstructured) {
		require.NoError(t, objects.Delete(t.Context(), "app", metav1.DeleteOptions{}))
	})
	tenant.Delete(secrets + "?labelSelector=owner=helm")
	assert.Empty(t, tenant.Get(secrets).Names())

	misspelt := "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}, spec: {sise: 1}}"
	assert.Contains(t, tenant.Want(http.StatusBadRequest, http.MethodPost, widgets+"?fieldValidation=Strict", misspelt).Body, "spec.sise")
}
