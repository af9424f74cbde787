package integration_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// flatRequest is sent to both servers. Its body is JSON, and is encoded as its content type says.
type flatRequest struct {
	method, path, body  string
	contentType, accept string
}

const (
	protobufType     = runtime.ContentTypeProtobuf
	readAndWriteBack = "GET, PUT"
	asTable          = "application/json;as=Table;g=meta.k8s.io;v=v1"
)

// flatRequests makes them at random. Each row of projects has one project's namespaces.
type flatRequests struct {
	*rand.Rand

	projects [][]string
}

func (r flatRequests) pick(choices ...string) string { return choices[r.IntN(len(choices))] }

// object returns a kind's path without its namespace, a field that names a namespace, and what its objects hold beside metadata.
func (r flatRequests) object(own []string, namespace string) (prefix, resource, field, rest string) {
	sibling := r.pick(own...)
	switch r.IntN(5) {
	case 0:
		return "/api/v1", "configmaps", "metadata.namespace", fmt.Sprintf(`"apiVersion":"v1","kind":"ConfigMap","data":{%q:%q}`, r.pick("a", "b"), r.pick(sibling, "<x>"))
	case 1:
		return "/api/v1", "events", "involvedObject.namespace", fmt.Sprintf(
			`"apiVersion":"v1","kind":"Event","involvedObject":{"namespace":%q,"name":"x"},"related":{"namespace":%q}`, namespace, sibling)
	default:
		return "/apis/example.com/v1", "widgets", "spec.ref.namespace", fmt.Sprintf(
			`"apiVersion":"example.com/v1","kind":"Widget","spec":{"size":%d,"note":%q,"ref":{"namespace":%[2]q},"targets":[{"namespace":%q}]},"status":{"phase":%q}`,
			r.IntN(3), sibling, r.pick(own...), r.pick("Up", "Down"))
	}
}

func (r flatRequests) next() flatRequest {
	own := r.projects[r.IntN(len(r.projects))]
	namespace, name, anyNamespace := r.pick(own...), r.pick("x", "z"), r.pick(slices.Concat(r.projects...)...)
	prefix, resource, field, rest := r.object(own, namespace)
	collection := prefix + "/namespaces/" + namespace + "/" + resource
	one, scale := collection+"/"+name, widgetsIn(namespace)+"/"+name+"/scale"
	body := fmt.Sprintf(`{%s,"metadata":{"name":%q,"namespace":%q,"labels":{"test":%q}}}`, rest, name, r.pick(namespace, namespace, "", anyNamespace), r.pick("a", "b"))
	selectors := "?labelSelector=" + r.pick("test", "test=a") + "&fieldSelector=" + r.pick("", "metadata.name=x", field+"="+anyNamespace, field+"!="+anyNamespace, "metadata.namespace="+namespace)
	options := "?fieldManager=" + r.pick("m", "n") + r.pick("", "", "", "&dryRun=All", "&fieldValidation=Strict")
	encoding, patch := r.pick(runtime.ContentTypeJSON, runtime.ContentTypeYAML), func(as, path, body string) flatRequest {
		return flatRequest{method: http.MethodPatch, path: path + options, body: body, contentType: "application/" + as}
	}
	subresource := ""
	if resource == "widgets" {
		subresource = r.pick("", "", "/status")
	} else if r.IntN(2) == 0 {
		encoding = protobufType
	}
	reading := r.pick(encoding, encoding, asTable)
	jsonPatch := fmt.Sprintf(r.pick(`[{"op":"test","path":"/metadata/namespace","value":%q}]`, `[{"op":"add","path":"/spec/targets/-","value":{"namespace":%q}}]`,
		`[{"op":"replace","path":"/spec/ref/namespace","value":%q}]`), r.pick(own...))
	all := []flatRequest{
		{method: http.MethodPost, path: collection + options, body: body, contentType: encoding, accept: encoding},
		{method: http.MethodPost, path: collection + options, body: body, contentType: encoding, accept: reading},
		{method: http.MethodPost, path: collection + options, body: `{"kind":"",` + body[1:]},
		{method: http.MethodPut, path: one + options, body: body, contentType: encoding, accept: encoding},
		patch("apply-patch+yaml", one, body),
		// With no labels, whose managers differ between versions of Kubernetes after a write of the status.
		patch(r.pick("apply-patch+yaml", "merge-patch+json"), widgetsIn(namespace)+"/"+name+"/status", fmt.Sprintf(
			"{apiVersion: example.com/v1, kind: Widget, metadata: {name: %s, namespace: %s}, status: {phase: %s}}", name, namespace, r.pick("Up", "Down"))),
		patch("merge-patch+json", one, body),
		{method: readAndWriteBack, path: one + subresource + options},
		patch("strategic-merge-patch+json", one, body),
		patch("json-patch+json", one, jsonPatch),
		patch("merge-patch+json", scale, `{"spec":{"replicas":2}}`),
		patch("merge-patch+json", allNamespaces+"/"+namespace, `{"metadata":{"labels":{"color":"`+r.pick("red", "blue")+`"}}}`),
		{method: http.MethodGet, path: one + subresource, accept: reading},
		{method: http.MethodGet, path: scale},
		{method: http.MethodGet, path: collection + selectors, accept: reading},
		{method: http.MethodGet, path: prefix + "/" + resource + selectors, accept: reading},
		{method: http.MethodGet, path: prefix + "/" + resource + selectors + "&limit=2"},
		{method: http.MethodGet, path: prefix + "/" + resource + selectors, accept: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"},
		{method: http.MethodGet, path: allNamespaces + "/" + namespace, accept: r.pick(protobufType, asTable)},
		{method: http.MethodGet, path: allNamespaces + "?labelSelector=tenantplane.io/project," + r.pick("color=red", "kubernetes.io/metadata.name!="+namespace) +
			r.pick("", "&fieldSelector=metadata.name="+anyNamespace)},
		{method: http.MethodDelete, path: one + r.pick("", "?dryRun=All")},
		{method: http.MethodDelete, path: collection + selectors},
	}
	return all[r.IntN(len(all))]
}

// sendTo returns the status code and the decoded answer, with all of a list's pages, less what no two servers have in common.
func (r flatRequest) sendTo(t *testing.T, c *harness.Client) (int, map[string]any) {
	if r.method == readAndWriteBack {
		r.method, r.body = http.MethodPut, c.Do(http.MethodGet, r.path, "").Body
	}
	body := []byte(r.body)
	switch r.contentType {
	case protobufType:
		object, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
		require.NoError(t, err)
		body, err = runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), object)
		require.NoError(t, err)
	case runtime.ContentTypeYAML:
		body, _ = yaml.JSONToYAML(body)
	}
	response := c.With("Content-Type", cmp.Or(r.contentType, runtime.ContentTypeJSON), "Accept", cmp.Or(r.accept, runtime.ContentTypeJSON)).Do(r.method, r.path, string(body))
	answer := map[string]any{}
	if response.Header.Get("Content-Type") == protobufType {
		object, _, err := scheme.Codecs.UniversalDeserializer().Decode([]byte(response.Body), nil, nil)
		require.NoError(t, err)
		answer, _ = runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	} else {
		require.NoError(t, yaml.Unmarshal([]byte(response.Body), &answer), response.Body)
	}
	if next, _, _ := unstructured.NestedString(answer, "metadata", "continue"); next != "" {
		first, _, _ := strings.Cut(r.path, "&continue=")
		_, later := flatRequest{method: r.method, path: first + "&continue=" + url.QueryEscape(next)}.sendTo(t, c)
		more, _ := later["items"].([]any)
		answer["items"] = append(answer["items"].([]any), more...)
	}
	answer["warnings"] = response.Header.Values("Warning")
	normalize(answer)
	return response.Code, answer
}

func normalize(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			normalize(item)
		}
	case map[string]any:
		for _, key := range []string{"uid", "resourceVersion", "creationTimestamp", "time", "continue", "remainingItemCount", "annotations", "columnDefinitions"} {
			delete(value, key)
		}
		for key, inner := range value {
			normalize(inner)
			// The API promises no order, and managers are sorted by time.
			if items, isList := inner.([]any); isList && slices.Contains([]string{"items", "rows", "managedFields"}, key) {
				slices.SortFunc(items, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
			} else if key == "cells" {
				value[key] = slices.DeleteFunc(items, func(cell any) bool { return ageCell.MatchString(fmt.Sprint(cell)) })
			}
		}
	}
}

var ageCell = regexp.MustCompile(`^(\d+[sm])+$|^\d{4}-.*Z$`)

func TestAFlatClusterAnswersAsKubeAPIServerDoes(t *testing.T) {
	t.Parallel()
	kube, s := harness.StartKubeAPIServer(t).Admin, harness.Start(t)
	flat, acme := startFlat(t, s, flatSpec), s.Organization("acme", "alice")
	kube.Create(harness.CRDs, referringWidgets)
	kube.AwaitCode(http.StatusOK, allWidgets)
	requests := flatRequests{Rand: rand.New(rand.NewPCG(26, 3)), projects: [][]string{{flat.nameOf("vendor", "default")}, {"absent"}}}
	for _, name := range []string{"a", "b"} {
		enrolledProject(acme, name).Create(allNamespaces, named(longNamespace))
		requests.projects = append(requests.projects, []string{flat.nameOf(name, "default"), flat.nameOf(name, longNamespace)})
	}
	for _, namespace := range flat.Get(allNamespaces).List().Items {
		copied, err := json.Marshal(map[string]any{"metadata": metav1.ObjectMeta{Name: namespace.Name, Labels: namespace.Labels}})
		require.NoError(t, err)
		kube.Create(allNamespaces, string(copied))
	}
	watched := []string{allWidgets + "?labelSelector=test", "/api/v1/configmaps?labelSelector=test=a", widgetsIn(requests.projects[2][1])}
	var ours, theirs []*harness.Watch
	for _, path := range watched {
		ours, theirs = append(ours, flat.Watch(path)), append(theirs, kube.Watch(path))
	}

	codes := map[int]int{}
	for range 1000 {
		request := requests.next()
		wantCode, want := request.sendTo(t, kube)
		gotCode, got := request.sendTo(t, flat.Client)
		if strings.HasPrefix(request.path, allNamespaces) && !regexp.MustCompile("/(configmaps|events)").MatchString(request.path) {
			// Here the server makes namespaces, and there the test does.
			withoutManagers(want)
			withoutManagers(got)
		}
		require.Empty(t, diff.Diff(want, got), "%+v", request)
		require.Equal(t, wantCode, gotCode, "%+v", request)
		codes[gotCode]++
	}
	for _, code := range []int{http.StatusOK, http.StatusCreated, http.StatusBadRequest, http.StatusNotFound, http.StatusConflict, http.StatusUnprocessableEntity} {
		assert.Greater(t, codes[code], 5, code)
	}

	for _, server := range []*harness.Client{kube, flat.Client} {
		server.Create(widgetsIn(requests.projects[2][1]), widget("name: last, labels: {test: a}"))
		server.Create(coreIn(requests.projects[2][1], "configmaps"), "metadata: {name: last, labels: {test: a}}")
	}
	for i, path := range watched {
		assert.Equal(t, historiesUntilLast(theirs[i]), historiesUntilLast(ours[i]), path)
	}
}

func withoutManagers(answer map[string]any) {
	unstructured.RemoveNestedField(answer, "metadata", "managedFields")
	for _, key := range []string{"items", "rows", "object"} {
		items, _ := answer[key].([]any)
		for _, item := range append(items, answer[key]) {
			if inner, isObject := item.(map[string]any); isObject {
				withoutManagers(inner)
			}
		}
		slices.SortFunc(items, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	}
}

// historiesUntilLast returns each object's events. Those of one deletion of a collection come in no order.
func historiesUntilLast(watch *harness.Watch) map[string][]string {
	histories := map[string][]string{}
	for event := watch.Next(); event.Object.Name != "last"; event = watch.Next() {
		key := event.Object.Namespace + "/" + event.Object.Name
		histories[key] = append(histories[key], event.Type)
	}
	return histories
}
