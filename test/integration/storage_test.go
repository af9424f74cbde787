package integration_test

import (
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestSameNamesStayApart(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	tenants := map[string]*harness.Client{"": s.Admin, "a": acme.Project("a"), "a-1": acme.Project("a-1")}
	kinds := map[string]string{
		configMaps:                          "apiVersion: v1, kind: ConfigMap",
		leases:                              "apiVersion: coordination.k8s.io/v1, kind: Lease",
		"/api/v1/namespaces/default/events": "apiVersion: v1, kind: Event, involvedObject: {namespace: default}",
		defineWidgets(s):                    "apiVersion: example.com/v1, kind: Widget",
		s.CRD("example.com", "Gadget", "Cluster", ""): "apiVersion: example.com/v1, kind: Gadget",
	}
	// Every object claims to be a-1's.
	body := func(kind, name, owner string) string {
		return fmt.Sprintf("{%s, metadata: {name: %s, labels: {owner: %q}, annotations: {%s: a-1}}}", kind, name, owner, scope.ProjectAnnotation)
	}
	isOwn := func(project string, object harness.Event) {
		assert.Equal(t, project, object.Object.Labels["owner"])
		assert.Empty(t, object.Object.Annotations)
	}
	pagedNames := func(project, collection string) (names []string) {
		for next, more := "", true; more; more = next != "" {
			page := tenants[project].Get(collection + "?limit=1&continue=" + url.QueryEscape(next)).List()
			for _, item := range page.Items {
				isOwn(project, harness.Event{Object: item})
				names = append(names, item.Name)
			}
			next = page.Continue
		}
		return names
	}

	for collection, kind := range kinds {
		watches := map[string]*harness.Watch{}
		for project, c := range tenants {
			c.Create(collection, body(kind, "x", project))
			watches[project] = c.Watch(collection)
		}
		for project, c := range tenants {
			c.With("Content-Type", "application/apply-patch+yaml").Want(http.StatusCreated, http.MethodPatch, collection+"/w?fieldManager=test", body(kind, "w", project))
			c.Patch(collection+"/x", fmt.Sprintf("metadata: {labels: {patched: %q}, annotations: {%s: null}}", project, scope.ProjectAnnotation))
		}
		for project, c := range tenants {
			for _, query := range []string{"", "?resourceVersion=0"} {
				isOwn(project, harness.Event{Object: c.Get(collection + "/x" + query).Object()})
			}
			assert.Equal(t, project, c.Get(collection + "/x").Object().Labels["patched"])
			assert.Equal(t, []string{"w", "x"}, pagedNames(project, collection))
			for _, want := range []string{"ADDED x", "ADDED w", "MODIFIED x"} {
				event := watches[project].Next()
				assert.Equal(t, want, event.String(), collection)
				isOwn(project, event)
			}
		}
		tenants["a"].Delete(collection)
		assert.Empty(t, tenants["a"].Get(collection).Names())
		tenants["a"].Create(collection, body(kind, "last", "a"))
	}

	// The mirror loads from etcd this time, and must not merge objects of the same name.
	require.Zero(t, s.Stop())
	s.Start()
	for collection := range kinds {
		assert.Equal(t, []string{"last"}, pagedNames("a", collection))
		assert.Equal(t, []string{"w", "x"}, pagedNames("a-1", collection))
		assert.Equal(t, []string{"w", "x"}, pagedNames("", collection))
	}
}

func TestNamespacesAreEachProjectsOwn(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	a, b := acme.Project("a"), acme.Project("b")
	const inTeam = namespaces + "/team/configmaps"

	a.Create(namespaces, named("team"))
	a.Create(inTeam, held("x"))
	b.Want(http.StatusNotFound, http.MethodPost, inTeam, named("x"))
	s.Admin.Want(http.StatusNotFound, http.MethodPost, inTeam, named("x"))
	a.Want(http.StatusNotFound, http.MethodPost, namespaces+"/kube-system/configmaps", named("x"))
	a.Want(http.StatusForbidden, http.MethodDelete, namespaces+"/default", "")

	a.Delete(namespaces + "/team")
	assert.Contains(t, a.Want(http.StatusForbidden, http.MethodPost, inTeam, named("y")).Body, "NamespaceTerminating")
}

func TestAllProjectsAtOnce(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	acme, all := s.Organization("acme", "alice"), s.Admin.In(scope.ForAllProjects())
	s.Admin.Create(configMaps, named("x"))
	for _, project := range []string{"a", "b"} {
		c := acme.Project(project)
		c.Create(namespaces, named("other"))
		c.Create(configMaps, "metadata: {name: x, labels: {of: "+project+"}}")
		c.Create(namespaces+"/other/configmaps", named("x"))
		c.Create(configMaps, named("z"))
	}
	places := func(path string) (found []string) {
		for next, more := "", true; more; more = next != "" {
			page := all.Get(path + "&continue=" + url.QueryEscape(next)).List()
			for _, item := range page.Items {
				found = append(found, item.Annotations[scope.ProjectAnnotation]+"/"+item.Namespace+"/"+item.Name)
			}
			next = page.Continue
		}
		return found
	}
	assert.Equal(t, []string{"a/default/x", "a/default/z", "a/other/x", "b/default/x", "b/default/z", "b/other/x"}, places("/api/v1/configmaps?limit=4"))
	assert.Equal(t, []string{"a/default/x", "b/default/x"}, places(configMaps+"?fieldSelector=metadata.name=x"))
	assert.Equal(t, []string{"a/other/x", "b/other/x"}, places(namespaces+"/other/configmaps?limit=1"))
	assert.Equal(t, []string{"b/default/x"}, places("/api/v1/configmaps?labelSelector=of=b"))
	assert.Equal(t, []string{"a//other", "b//other"}, places(namespaces+"?fieldSelector=metadata.name=other"))

	watch := all.Watch(configMaps + "?fieldSelector=metadata.name=z&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true")
	assert.Equal(t, []string{"ADDED z", "ADDED z", "BOOKMARK "}, []string{watch.Next().String(), watch.Next().String(), watch.Next().String()})
	s.Admin.Create(configMaps, named("z"))
	acme.InProject("b").Delete(configMaps + "/z")
	assert.Equal(t, "b", watch.Next().Object.Annotations[scope.ProjectAnnotation])

	for _, method := range []string{http.MethodGet, http.MethodDelete, http.MethodPatch} {
		all.Want(http.StatusForbidden, method, configMaps+"/x", "")
	}
	all.Want(http.StatusForbidden, http.MethodDelete, configMaps, "")
	all.Want(http.StatusForbidden, http.MethodPost, configMaps, named("y"))
	assert.Contains(t, aggregated(all).Get("/apis").Body, "rolebindings", "an operator finds what policy hides from projects")
}

func TestHeartbeatExample(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	acme := s.Organization("acme", "alice")
	beat := func(holder string) string {
		return fmt.Sprintf(`{metadata: {name: agent}, spec: {holderIdentity: %s, renewTime: "2026-01-02T03:04:05.000000Z"}}`, holder)
	}
	acme.Project("a").Create(leases, beat("in-a"))
	acme.Project("b").Create(leases, beat("in-b"))
	harness.Spawn(t, exec.Command(harness.Binary(t, "examples/heartbeats"), "--kubeconfig", s.Kubeconfig()))
	acme.Project("c").Create(leases, beat("in-c"))

	for _, project := range []string{"a", "b", "c"} {
		acme.InProject(project).AwaitBody(configMaps+"/agent", `"holder":"in-`+project+`"`)
	}
	s.Admin.Want(http.StatusNotFound, http.MethodGet, configMaps+"/agent", "")
}

func TestNoObjectCanBreakTheSharedCache(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	project := acme.Project("a")
	s.Admin.Create(harness.CRDs, strings.Replace(harness.CRDManifest("example.com", "Widget", "Cluster", ""),
		"spec: {type: object,", "spec: {x-kubernetes-preserve-unknown-fields: true, type: object,", 1))
	project.AwaitCode(http.StatusOK, "/apis/example.com/v1/widgets")

	deep := strings.Repeat(`{"f:a":`, 300) + "{}" + strings.Repeat("}", 300)
	metadata := func(apiVersion string) string {
		return fmt.Sprintf(`"metadata":{"name":"deep","managedFields":[{"manager":"m","operation":"Update","apiVersion":%q,"fieldsType":"FieldsV1","fieldsV1":%s}]}`, apiVersion, deep)
	}
	const own = "resourcemanager.miloapis.com/v1alpha1"
	for _, refused := range []harness.Response{
		project.Do(http.MethodPost, "/apis/example.com/v1/widgets", `{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"deep"},"spec":`+deep+`}`),
		project.Do(http.MethodPost, configMaps, "{"+metadata("v1")+"}"),
		acme.Do(http.MethodPost, harness.Projects, `{"apiVersion":"`+own+`","kind":"Project",`+metadata(own)+"}"),
	} {
		assert.Equal(t, http.StatusBadRequest, refused.Code)
		assert.Contains(t, refused.Body, "the limit is 256")
	}
	acme.Want(http.StatusUnprocessableEntity, http.MethodPatch, harness.Projects+"/a", "metadata: {annotations: {big: "+strings.Repeat("x", 40_000)+"}}")
}
