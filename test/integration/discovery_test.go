package integration_test

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/util/proto"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const asAggregated = ";g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"

func gunzipped(t *testing.T, response harness.Response) string {
	if response.Header.Get("Content-Encoding") != "gzip" {
		return response.Body
	}
	reader, err := gzip.NewReader(strings.NewReader(response.Body))
	require.NoError(t, err)
	body, err := io.ReadAll(reader)
	require.NoError(t, err)
	return string(body)
}

func TestShippedPolicy(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	project := s.Organization("acme", "alice").Project("a")
	shown, everything := aggregated(project).Get("/apis").Body, aggregated(s.Admin).Get("/apis").Body

	assert.Contains(t, shown, `"name":"coordination.k8s.io"`)
	assert.Contains(t, shown, `"name":"authorization.k8s.io"`)
	assert.Contains(t, shown, `"name":"apiextensions.k8s.io"`)
	for _, group := range []string{"rbac.authorization", "authentication", "admissionregistration", "apiregistration", "flowcontrol.apiserver"} {
		assert.NotContains(t, shown, `"name":"`+group+`.k8s.io"`)
		assert.Contains(t, everything, `"name":"`+group+`.k8s.io"`)
	}
	project.Create(accessReviews, "spec: {user: bob, resourceAttributes: {verb: get, resource: secrets}}")

	s.Kill()
	s.Start("--feature-gates=DiscoveryContextFilter=false")
	for _, accept := range []string{discovery.AcceptV2 + "," + discovery.AcceptV1, discovery.AcceptV1} {
		for _, path := range []string{"/api", "/apis", rbac, "/openapi/v3"} {
			assert.Equal(t, s.Admin.With("Accept", accept).Get(path).Body, project.With("Accept", accept).Get(path).Body, path)
		}
	}
	project.Get("/openapi/v3/api/v1?hash=stale")
}

func TestEverySurfaceInEveryContextAndEncoding(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--feature-gates=DiscoveryContextFilter=true,CBORServingAndStorage=true",
		"--discovery-policy", harness.WriteFile(t, "p.yaml", policyManifest("no-secrets", `{rules: [{group: "", resources: [serviceaccounts], contexts: [Platform]}]}`)))
	acme := s.Organization("acme", "alice")
	s.CRD("mixed.example.com", "Shownthing", "Namespaced", "*")
	s.CRD("mixed.example.com", "Secretthing", "Namespaced", "Platform")
	s.CRD("secretgroup.example.com", "Secretthing", "Cluster", "Platform")
	s.Admin.AwaitBody("/openapi/v3", "secretgroup")
	s.Admin.AwaitBody("/openapi/v2", "secretgroup")

	var legacy, all []string
	for _, encoding := range []string{"json", "yaml", "vnd.kubernetes.protobuf", "cbor"} {
		legacy = append(legacy, "application/"+encoding)
		all = append(all, "application/"+encoding+asAggregated)
	}
	const openAPIProto = "application/com.github.proto-openapi.spec."
	surfaces := []struct {
		path            string
		accepts         []string
		visible, hidden string
	}{
		{"/apis", append(all, discovery.AcceptV2+";profile=nopeer", "application/json;as=APIGroupDiscoveryList;v=v2;g=apidiscovery.k8s.io"), "shownthings", "secret"},
		{"/apis", append(legacy, "", "application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json"), "mixed.example.com", "secret"},
		{"/apis/", legacy, "mixed.example.com", "secret"},
		{"/api", all, "APIGroupDiscoveryList", "serviceaccounts"},
		{"/apis/mixed.example.com/v1", legacy[:3], "shownthings", "secretthing"},
		{"/openapi/v2", []string{"", openAPIProto + "v2@v1.0+protobuf", openAPIProto + "v2.v1.0+protobuf"}, "shownthings", "secretthing"},
		{"/openapi/v2", []string{"application/json"}, "Shownthing", "apiregistration.k8s.io"},
		{"/openapi/v3", []string{""}, "apis/mixed.example.com/v1", "secret"},
		{"/openapi/v3/apis/mixed.example.com/v1", []string{"application/json", openAPIProto + "v3.v1.0+protobuf"}, "Shownthing", "secretthing"},
	}
	project := acme.Project("a")
	for _, tenant := range []*harness.Client{project, acme, acme.In(scope.ForUser("alice-uid"))} {
		for _, surface := range surfaces {
			for _, accept := range surface.accepts {
				for _, coding := range []string{"identity", "gzip"} {
					where := fmt.Sprint(tenant.Config.Host, surface.path, " as ", accept, " in ", coding)
					unfiltered := s.Admin.With("Accept", accept).Get(surface.path)
					response := tenant.With("Accept", accept, "Accept-Encoding", coding).Get(surface.path)
					body := gunzipped(t, response)
					// Counting keeps megabytes of OpenAPI out of a failure's message.
					require.NotZero(t, strings.Count(strings.ToLower(unfiltered.Body), surface.hidden), "the platform lacks it: %s", where)
					assert.Zero(t, strings.Count(strings.ToLower(body), surface.hidden), "a hidden resource shows: %s", where)
					assert.NotZero(t, strings.Count(body, surface.visible), "a visible resource is missing: %s", where)
					if surface.path == "/api" {
						assert.Equal(t, tenant == project, strings.Contains(body, "configmaps"), "projects alone have the core group: %s", where)
					}
					assert.Equal(t, coding == "gzip" && len(body) >= 1024, response.Header.Get("Content-Encoding") == "gzip", where)
					if surface.path != "/openapi/v3" {
						assert.Equal(t, unfiltered.Header.Get("Content-Type"), response.Header.Get("Content-Type"), where)
					}
				}
			}
		}
		for _, path := range []string{"/apis/secretgroup.example.com", "/apis/secretgroup.example.com/v1/", "/openapi/v3/apis/secretgroup.example.com/v1", rbac} {
			tenant.Want(http.StatusNotFound, http.MethodGet, path, "")
		}
		tenant.With("Accept", "application/json;g=apidiscovery.k8s.io;v=v9;as=APIGroupDiscoveryList").Want(http.StatusNotAcceptable, http.MethodGet, "/apis", "")
		tenant.Get("/openapi/v3/apis/mixed.example.com/v1?hash=stale")
		requireSurfacesAgree(t, tenant)
	}
	assert.Zero(t, s.Admin.Metric("tenantplane_discovery_unknown_documents_total"))
}

// requireSurfacesAgree reads every surface with client-go.
func requireSurfacesAgree(t *testing.T, tenant *harness.Client) {
	found := map[bool][]string{}
	for _, useLegacy := range []bool{false, true} {
		client := discovery.NewDiscoveryClientForConfigOrDie(tenant.Config)
		client.UseLegacyDiscovery = useLegacy
		_, lists, err := client.ServerGroupsAndResources()
		require.NoError(t, err)
		for _, list := range lists {
			require.NotEmpty(t, list.APIResources, "%s is listed with no resources", list.GroupVersion)
			for _, r := range list.APIResources {
				found[useLegacy] = append(found[useLegacy], fmt.Sprint(list.GroupVersion, " ", r.Name, " ", r.Verbs))
			}
		}
	}
	require.ElementsMatch(t, found[false], found[true])

	v2, err := tenant.Kube().Discovery().OpenAPISchema()
	require.NoError(t, err)
	_, err = proto.NewOpenAPIData(v2)
	require.NoError(t, err, "kubectl could not parse v2")
	v3, err := tenant.Kube().Discovery().OpenAPIV3().Paths()
	require.NoError(t, err)

	discovered, inV2, inV3 := sets.New[string](), sets.New[string](), sets.New[string]()
	for _, r := range discover(t, tenant) {
		discovered.Insert(r.GroupVersion().String() + " " + strings.Split(r.Resource, "/")[0])
	}
	note := func(into sets.Set[string], path string) {
		if p := apipath.Parse(path); p.Kind == apipath.Resource {
			into.Insert(p.GroupVersion().String() + " " + p.Resource)
		}
	}
	for _, path := range v2.GetPaths().GetPath() {
		note(inV2, path.GetName())
	}
	for _, groupVersion := range v3 {
		require.True(t, strings.HasPrefix(groupVersion.ServerRelativeURL(), "/openapi/v3/"))
		body, err := groupVersion.Schema("application/json")
		require.NoError(t, err)
		var document spec3.OpenAPI
		require.NoError(t, json.Unmarshal(body, &document))
		for path := range document.Paths.Paths {
			note(inV3, path)
		}
	}
	assert.Equal(t, discovered, inV2)
	assert.Equal(t, discovered, inV3)
}

func TestETagsFollowThePolicy(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	acme := s.Organization("acme", "alice")
	a, b := aggregated(acme.Project("a")), aggregated(acme.Project("b"))
	s.Admin.Create(harness.Policies, policyManifest("first", "{rules: [{group: example.com, resources: ['*'], contexts: [User]}]}"))
	s.Admin.AwaitBody(harness.Policies+"/first", "RulesMatched")

	tags := map[string]string{}
	for _, path := range []string{"/api", "/api/v1", "/openapi/v2", "/openapi/v3", "/openapi/v3/api/v1"} {
		tags[path] = a.Get(path).Header.Get("ETag")
	}
	renders := s.Admin.Metric("tenantplane_discovery_renders_total")
	for path, tag := range tags {
		b.With("If-None-Match", tag).Want(http.StatusNotModified, http.MethodGet, path, "")
	}
	assert.InDelta(t, renders, s.Admin.Metric("tenantplane_discovery_renders_total"), 0, "projects share renderings")
	s.As("wrong").InProject("a").With("If-None-Match", tags["/api"]).Want(http.StatusUnauthorized, http.MethodGet, "/api", "")

	unaffected := a.Get("/apis").Header.Get("ETag")
	s.Admin.Create(harness.Policies, policyManifest("second", `{rules: [{group: "", resources: [secrets], contexts: [Platform]}]}`))
	a.AwaitWithout("/api", "secrets")
	for path, tag := range tags {
		assert.NotEqual(t, tag, a.With("If-None-Match", tag).Get(path).Header.Get("ETag"), path)
	}
	a.With("If-None-Match", unaffected).Want(http.StatusNotModified, http.MethodGet, "/apis", "")
}

func TestTheFirstAnswerAfterARestartIsWhole(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	project := aggregated(s.Organization("acme", "alice").Project("a"))
	for i := range 10 {
		s.CRD(fmt.Sprintf("g%d.example.com", i), "Widget", "Cluster", []string{"Project", "Platform"}[i%2])
	}
	s.Admin.Create(harness.Policies, hideLeases)
	want := project.AwaitWithout("/apis", "leases").Body

	s.Kill()
	s.Launch()
	first := project.Await("/apis", "an answer", func(r harness.Response) bool {
		if r.Code == http.StatusServiceUnavailable {
			assert.Equal(t, "1", r.Header.Get("Retry-After"))
		}
		return r.Code != 0 && r.Code != http.StatusServiceUnavailable
	})
	assert.Equal(t, want, first.Body)
}

func TestProjectsReadOnlyTheCRDsThatTheySee(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, enforcementOn)
	project := s.Organization("acme", "alice").Project("a")
	s.CRD("example.com", "Secretthing", "Cluster", "Platform")
	watch := project.Watch(harness.CRDs)
	defineWidgets(s)

	assert.Equal(t, "ADDED widgets.example.com", watch.Next().String())
	assert.Equal(t, []string{"widgets.example.com"}, project.Get(harness.CRDs).Names())
	project.Get(harness.CRDs + "/widgets.example.com")
	project.Want(http.StatusNotFound, http.MethodGet, harness.CRDs+"/secretthings.example.com", "")
	for _, c := range []*harness.Client{project, s.Admin.InProject("a")} {
		c.Want(http.StatusForbidden, http.MethodPost, harness.CRDs, harness.CRDManifest("example.com", "Gadget", "Cluster", ""))
		c.Want(http.StatusForbidden, http.MethodPatch, harness.CRDs+"/widgets.example.com", "{}")
		c.Want(http.StatusForbidden, http.MethodDelete, harness.CRDs+"/widgets.example.com", "")
	}
	s.Admin.Want(http.StatusForbidden, http.MethodDelete, harness.CRDs+"/projects.resourcemanager.miloapis.com", "")
}
