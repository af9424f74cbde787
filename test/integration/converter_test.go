package integration_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	thingsV1 = "/apis/example.com/v1/namespaces/default/things"
	thingsV2 = "/apis/example.com/v2/namespaces/default/things"
)

func thing(version, name, fields string) string {
	return fmt.Sprintf("{apiVersion: example.com/%s, kind: Thing, metadata: {name: %s}, %s}", version, name, fields)
}

// defineThings defines a kind that is stored as v1, is also served as v2, and keeps unknown fields.
// Its conversion webhook passes each object through edit.
func defineThings(t *testing.T, s *harness.Server, edit func(*unstructured.Unstructured) error) {
	converter := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var review apiextensionsv1.ConversionReview
		assert.NoError(t, json.NewDecoder(req.Body).Decode(&review))
		review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
		for _, raw := range review.Request.Objects {
			object := &unstructured.Unstructured{}
			assert.NoError(t, json.Unmarshal(raw.Raw, &object.Object))
			object.SetAPIVersion(review.Request.DesiredAPIVersion)
			if err := edit(object); err != nil {
				review.Response.Result = metav1.Status{Status: metav1.StatusFailure, Message: err.Error()}
			}
			review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: object})
		}
		_ = json.NewEncoder(w).Encode(review) // The server may have hung up.
	}))
	t.Cleanup(converter.Close)
	const anything = "schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}"
	s.Admin.Create(harness.CRDs, fmt.Sprintf(`{metadata: {name: things.example.com}, spec: {group: example.com, scope: Namespaced, names: {kind: Thing, plural: things},
  versions: [{name: v1, served: true, storage: true, %[1]s}, {name: v2, served: true, storage: false, %[1]s}],
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: %[2]q, caBundle: %[3]s}}}}}`,
		anything, converter.URL, caBundle(converter)))
	s.Admin.AwaitCode(http.StatusOK, thingsV2)
	s.Admin.AwaitBody("/apis", "example.com/v2")
}

func refuseBadThings(object *unstructured.Unstructured) error {
	if _, bad, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "bad"); bad {
		return errors.New("the converter refuses this")
	}
	return nil
}

// twoStrangers returns the owners of projects a and b, which are in different organizations.
func twoStrangers(s *harness.Server) (a, b *harness.Client) {
	a, b = s.Organization("acme", "alice").Project("a"), s.Organization("other", "bob").Project("b")
	a.Get(configMaps)
	b.Get(configMaps)
	return a, b
}

// everyList lists a collection in each of the ways that storage treats differently.
func everyList(c *harness.Client, collection string) (lists []harness.Response) {
	for _, query := range []string{"", "?resourceVersion=0", "?limit=100", "?labelSelector=!absent"} {
		lists = append(lists, c.Do(http.MethodGet, collection+query, ""))
	}
	return lists
}

// projectsOf returns "PROJECT/NAME" for each item of a list.
func projectsOf(list harness.Response) (items []string) {
	for _, item := range list.List().Items {
		items = append(items, item.Annotations[scope.ProjectAnnotation]+"/"+item.Name)
	}
	return items
}

func dependentOf(name string, owner metav1.PartialObjectMetadata) string {
	return fmt.Sprintf("metadata: {name: %s, ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s}]}", name, owner.APIVersion, owner.Kind, owner.Name, owner.UID)
}

func TestAnObjectThatItsConverterRefusesTroublesOnlyItsOwnProject(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, b := twoStrangers(s)
	defineThings(t, s, refuseBadThings)
	all := s.Admin.In(scope.ForAllProjects())
	watchA, watchB, watchAll := a.Watch(thingsV2), b.Watch(thingsV2), all.Watch(thingsV2)

	a.Create(thingsV1, thing("v1", "spoilt", "spec: {bad: true}"))
	b.Create(thingsV2, thing("v2", "sound", "spec: {}"))

	assert.Equal(t, "ADDED sound", watchB.Next().String())
	assert.Equal(t, "ADDED sound", watchAll.Next().String())
	for _, list := range everyList(b, thingsV2) {
		assert.Equal(t, []string{"sound"}, list.Names())
		assert.Empty(t, warnings(list))
	}
	assert.Contains(t, watchA.Next().Message, "default/spoilt")
	for _, list := range everyList(a, thingsV2) {
		assert.Equal(t, http.StatusInternalServerError, list.Code)
		assert.Contains(t, list.Body, "default/spoilt")
		assert.Contains(t, list.Body, "the converter refuses this")
	}
	assert.Equal(t, []string{"spoilt"}, a.Get(thingsV1).Names())
	for _, list := range everyList(all, thingsV2) {
		assert.Equal(t, []string{"b/sound"}, projectsOf(list))
		assert.Regexp(t, `default/spoilt.* in Project a`, warnings(list))
	}
	assert.Positive(t, s.Admin.Metric("tenantplane_unreadable_objects_total", `resource="things"`))

	// One that could be read before has not gone.
	unlabelled := all.Watch(resumeFrom(thingsV2, b.Get(thingsV2).List().ResourceVersion) + "&labelSelector=!tier")
	b.Patch(thingsV1+"/sound", `{"spec":{"bad":true}}`)
	b.Create(thingsV2, thing("v2", "later", "spec: {}"))
	assert.Equal(t, "ADDED later", watchAll.Next().String())
	b.Patch(thingsV1+"/sound", `{"metadata":{"labels":{"tier":"gold"}},"spec":{"bad":null}}`)
	assert.Equal(t, "ADDED later", unlabelled.Next().String())
	assert.Equal(t, "DELETED sound", unlabelled.Next().String(), "it left the selector while it could not be read")

	a.Delete(thingsV2 + "/spoilt")
	assert.Empty(t, a.Get(thingsV2).Names())
}

func TestAFailingConverterSkipsNoFinalizer(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, _ := twoStrangers(s)
	defineThings(t, s, refuseBadThings)
	a.Create(thingsV1, thing("v1", "held, finalizers: ["+hold+"]", "spec: {bad: true}"))

	a.Want(http.StatusInternalServerError, http.MethodDelete, thingsV2+"/held", "")
	s.Admin.Delete(harness.Projects + "/a")
	s.Admin.AwaitBody(harness.Projects+"/a", "default/held (finalizers: "+hold)
	a.Patch(thingsV1+"/held", release)
	s.Admin.AwaitCode(http.StatusNotFound, harness.Projects+"/a")
}

func TestAFieldNamedItemsIsOnlyAField(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, b := twoStrangers(s)
	defineThings(t, s, refuseBadThings)
	watch := b.Watch(thingsV1)
	owner := a.Create(configMaps, named("owner")).Object()

	for i, items := range []string{"5", "[5]", "[]", "{}"} {
		name := fmt.Sprint("t", i)
		// Upstream stores each, but takes an array for a list when it writes the answer, and fails. That troubles only a.
		a.Do(http.MethodPost, thingsV1, fmt.Sprintf("{apiVersion: example.com/v1, kind: Thing, items: %s, %s}", items, dependentOf(name, owner)))
		b.Create(thingsV1, thing("v1", name, "spec: {}"))
		assert.Equal(t, "ADDED "+name, watch.Next().String())
	}
	assert.Len(t, a.Get(thingsV1).Names(), 4)
	a.Delete(configMaps + "/owner")
	a.AwaitWithout(thingsV1, "ownerReferences")

	a.Do(http.MethodPost, thingsV1, thing("v1", "last", "items: [5]"))
	require.Equal(t, []string{"last"}, a.Get(thingsV1).Names())
	s.Admin.Delete(harness.Projects + "/a")
	s.Admin.AwaitCode(http.StatusNotFound, harness.Projects+"/a")
}

func TestABrokenConverterHoldsUpNoGarbageCollection(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, b := twoStrangers(s)
	var broken atomic.Bool
	defineThings(t, s, func(*unstructured.Unstructured) error {
		if broken.Load() {
			return errors.New("the converter is broken")
		}
		return nil
	})
	a.Create(configMaps, dependentOf("kept", a.Create(thingsV2, thing("v2", "owner", "spec: {}")).Object()))
	a.Create(thingsV2, "{apiVersion: example.com/v2, kind: Thing, "+dependentOf("dependent", a.Create(configMaps, named("owner")).Object())+"}")
	b.Create(configMaps, dependentOf("dependent", b.Create(configMaps, named("owner")).Object()))
	broken.Store(true)
	require.Zero(t, s.Stop())
	s.Start()

	b.Delete(configMaps + "/owner")
	b.AwaitCode(http.StatusNotFound, configMaps+"/dependent")
	a.Delete(configMaps + "/owner")
	a.AwaitCode(http.StatusNotFound, thingsV1+"/dependent")
	a.Get(configMaps + "/kept")
}

func TestAConverterCannotMoveAnObjectToAnotherProject(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, b := twoStrangers(s)
	// It replaces the annotations with those in spec.saved.
	defineThings(t, s, func(object *unstructured.Unstructured) error {
		saved, _, err := unstructured.NestedStringMap(object.Object, "spec", "saved")
		object.SetAnnotations(saved)
		return err
	})
	all := s.Admin.In(scope.ForAllProjects())
	watchA, watchB, watchAll := a.Watch(thingsV2), b.Watch(thingsV2), all.Watch(thingsV2)

	const forged = "spec: {saved: {" + scope.ProjectAnnotation + ": a}}"
	for version, collection := range map[string]string{"v1": thingsV1, "v2": thingsV2} {
		for _, write := range []struct {
			client        *harness.Client
			watch         *harness.Watch
			project, spec string
		}{
			{client: b, watch: watchB, project: "b", spec: forged},
			{client: a, watch: watchA, project: "a", spec: "spec: {saved: {own: x}}"},
		} {
			name := write.project + "-" + version
			created := write.client.Create(collection, thing(version, name, write.spec)).Object()
			for _, seen := range []metav1.PartialObjectMetadata{created, write.watch.Next().Object} {
				assert.Equal(t, name, seen.Name)
				assert.NotContains(t, seen.Annotations, scope.ProjectAnnotation)
			}
			seen := watchAll.Next().Object
			assert.Equal(t, write.project+"/"+name, seen.Annotations[scope.ProjectAnnotation]+"/"+seen.Name)
		}
	}
	for _, collection := range []string{thingsV1, thingsV2} {
		assert.Equal(t, []string{"/a-v1", "/a-v2"}, projectsOf(a.Get(collection)))
		assert.Equal(t, []string{"/b-v1", "/b-v2"}, projectsOf(b.Get(collection)))
		assert.Equal(t, []string{"a/a-v1", "a/a-v2", "b/b-v1", "b/b-v2"}, projectsOf(all.Get(collection)))
	}

	deleteWithProjectsObjects(s, harness.CRDs+"/things.example.com")
	s.Admin.AwaitCode(http.StatusNotFound, harness.CRDs+"/things.example.com")
}
