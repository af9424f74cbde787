package integration_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// milo stands in for Milo's apiserver, as a move sees it. It has the organization acme, with the projects web and shop.example.
// It serves no usages and no core ServiceAccounts, cannot list its identity kinds, and takes no write.
func milo(t *testing.T) *harness.Client {
	const manager = "resourcemanager.miloapis.com/v1alpha1"
	served := map[string][]string{
		"v1":                           {"namespaces Namespace", "secrets Secret ns", "configmaps ConfigMap ns", "events Event ns", "resourcequotas ResourceQuota ns"},
		"rbac.authorization.k8s.io/v1": {"roles Role ns", "rolebindings RoleBinding ns", "clusterroles ClusterRole", "clusterrolebindings ClusterRoleBinding"},
		"coordination.k8s.io/v1":       {"leases Lease ns"},
		"discovery.k8s.io/v1":          {"endpointslices EndpointSlice ns"},
		"iam.miloapis.com/v1":          {"serviceaccounts ServiceAccount ns", "policybindings PolicyBinding ns"},
		"identity.miloapis.com/v1":     {"serviceaccountkeys ServiceAccountKey"},
		manager:                        {"projects Project", "organizations Organization"},
	}
	project := func(name string) string {
		return fmt.Sprintf("{apiVersion: %s, kind: Project, metadata: {name: %s, labels: {team: red}}, spec: {ownerRef: {kind: Organization, name: acme}}}", manager, name)
	}
	object := func(name, rest string) string {
		return fmt.Sprintf("{metadata: {name: %[1]s, namespace: default, uid: %[1]s}, %[2]s}", name, rest)
	}
	const home = "{metadata: {name: default, uid: default}}"
	// These are by the name of the context, and the resource.
	held := map[string]string{
		"acme projects":           project("web") + "," + project("shop.example"),
		"acme policybindings":     "{metadata: {name: alice, namespace: organization-acme}}",
		"acme rolebindings":       "{metadata: {name: owner, namespace: organization-acme, uid: o}, roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: User, name: alice}]}",
		"web namespaces":          home,
		"web secrets":             object("key", "data: {k: dg==}, type: Opaque"),
		"web serviceaccounts":     "{metadata: {name: machine, namespace: default, uid: machine}}",
		"web endpointslices":      object("slice", "addressType: IPv4"),
		"shop.example namespaces": home,
		"shop.example configmaps": object("settings", "data: {colour: green}"),
	}
	answer := func(tenant, path string) (code int, body string) {
		var groups []string
		for version, resources := range served {
			prefix := "/api/v1"
			if group, name, hasGroup := strings.Cut(version, "/"); hasGroup {
				prefix, groups = "/apis/"+version, append(groups, fmt.Sprintf("{name: %s, versions: [{groupVersion: %s, version: %s}]}", group, version, name))
			}
			var listed []string
			for _, resource := range resources {
				words := strings.Fields(resource)
				listed = append(listed, fmt.Sprintf("{name: %s, kind: %s, namespaced: %t, verbs: [create, get, list]}", words[0], words[1], len(words) > 2))
				if !strings.HasPrefix(path, prefix+"/") || !strings.HasSuffix(path, "/"+words[0]) {
					continue
				}
				if strings.HasPrefix(version, "identity.") {
					return http.StatusServiceUnavailable, "{apiVersion: v1, kind: Status, status: Failure, code: 503}"
				}
				return http.StatusOK, fmt.Sprintf("{apiVersion: %s, kind: %sList, metadata: {resourceVersion: '7'}, items: [%s]}", version, words[1], held[tenant+" "+words[0]])
			}
			if path == prefix {
				return http.StatusOK, fmt.Sprintf("{groupVersion: %s, resources: [%s]}", version, strings.Join(listed, ","))
			}
		}
		body, exists := map[string]string{
			"/api": "{versions: [v1]}", "/apis": "{groups: [" + strings.Join(groups, ",") + "]}",
			harness.Organizations + "/acme":    "{apiVersion: " + manager + ", kind: Organization, metadata: {name: acme}, spec: {type: Personal}}",
			harness.Projects + "/shop.example": project("shop.example"),
		}[path]
		if !exists {
			return http.StatusNotFound, "{apiVersion: v1, kind: Status, status: Failure, reason: NotFound, code: 404}"
		}
		return http.StatusOK, body
	}
	inContext := regexp.MustCompile(`^(?:/apis/` + manager + `/\w+/([^/]+)/control-plane)?(/.*)$`)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		assert.True(t, req.Method == http.MethodGet || strings.HasSuffix(req.URL.Path, "reviews"), "%s %s", req.Method, req.URL)
		parts := inContext.FindStringSubmatch(req.URL.Path)
		code, body := answer(parts[1], parts[2])
		encoded, err := yaml.YAMLToJSON([]byte(body))
		assert.NoError(t, err)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		_, _ = w.Write(encoded)
	}))
	t.Cleanup(server.Close)
	return harness.NewClient(t, &rest.Config{Host: server.URL})
}

func TestMovingFromMilo(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	operator := plugin{t: t, kubeconfig: twoContexts(t, milo(t), s.Admin)}
	const move = "copy --organization acme --from-context old --to-context new"

	refusal := operator.fails(move)
	for _, wayOn := range []string{
		"--rename shop.example=shop-example",
		"--exclude endpointslices.discovery.k8s.io",
		"no kind serviceaccounts.iam.miloapis.com in version v1: install its CRD",
		"serviceaccountkeys.identity.miloapis.com are left out",
		"policybindings.iam.miloapis.com in the namespace organization-acme are left out",
		"feature gate ProjectSuspension",
	} {
		assert.Contains(t, refusal, wayOn)
	}
	assert.Empty(t, s.Admin.Get(harness.Organizations).Names(), "it must say so before it writes")

	s.CRD("iam.miloapis.com", "ServiceAccount", "Namespaced", "")
	assert.Contains(t, operator.run(move+" --rename shop.example=shop --exclude endpointslices"), "restart them")
	acme := s.As("alice").In(scope.ForOrganization("acme"))
	assert.Equal(t, []string{"shop", "web"}, acme.Get(harness.Projects+"?labelSelector=team=red").Names())
	assert.Equal(t, "dg==", acme.InProject("web").Get(secrets+"/key").Field("data", "k"))
	assert.Equal(t, []string{"machine"}, acme.InProject("web").Get("/apis/iam.miloapis.com/v1/serviceaccounts").Names())
	assert.Equal(t, "green", acme.InProject("shop").Get(configMaps+"/settings").Field("data", "colour"))

	const one = "copy shop.example --from-context old --to-context new"
	assert.Contains(t, operator.fails(one), "--to-name shop-example")
	assert.Contains(t, operator.run(one+" --to-name shop-example"), "Both sides have the same 2 objects")
}
