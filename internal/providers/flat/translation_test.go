package flat

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	"k8s.io/kubernetes/pkg/apis/core"
	_ "k8s.io/kubernetes/pkg/apis/core/install"
	_ "k8s.io/kubernetes/pkg/apis/events/install"
	_ "k8s.io/kubernetes/pkg/apis/rbac/install"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// A read translates the server's own Go types, and a write translates JSON.
func TestReadsAndWritesTranslateTheSameFields(t *testing.T) {
	p := compile(&tenantplane.Provider{})
	const subjects = "subjects: [{kind: ServiceAccount, namespace: ns}]"
	for resource, manifest := range map[schema.GroupResource]string{
		kinds.Secrets:             "apiVersion: v1, kind: Secret",
		kinds.ServiceAccounts:     "apiVersion: v1, kind: ServiceAccount, secrets: [{namespace: ns}]",
		kinds.Events:              "apiVersion: v1, kind: Event, involvedObject: {namespace: ns}, related: {namespace: ns}",
		kinds.EventsV1:            "apiVersion: events.k8s.io/v1, kind: Event, regarding: {namespace: ns}, related: {namespace: ns}",
		kinds.RoleBindings:        "apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, " + subjects,
		kinds.ClusterRoleBindings: "apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, " + subjects,
	} {
		stored, err := yaml.YAMLToJSON([]byte("{metadata: {namespace: ns}, " + manifest + "}"))
		require.NoError(t, err)
		typed, err := runtime.Decode(legacyscheme.Codecs.UniversalDecoder(), stored)
		require.NoError(t, err)
		generic, err := runtime.Decode(unstructured.UnstructuredJSONScheme, stored)
		require.NoError(t, err)

		for _, object := range []runtime.Object{typed, generic} {
			translation{provider: p, resource: resource, project: web}.Apply(object)
			shown, err := json.Marshal(object)
			require.NoError(t, err)
			assert.Equal(t, bytes.Count(stored, []byte(`"ns"`)), bytes.Count(shown, []byte(p.names.flat(web, "ns"))), "%s as %T", resource, object)
		}
	}
}

func TestAWriteOfANamespaceLosesWhatWasAddedToIt(t *testing.T) {
	p := compile(&tenantplane.Provider{})
	v := &visit{provider: p, target: target{place: place{project: web, namespace: "ns"}, flat: p.names.flat(web, "ns"), resource: kinds.Namespaces}}
	stored := func() map[string]any {
		return map[string]any{"metadata": map[string]any{"name": "ns", "labels": map[string]any{corev1.LabelMetadataName: "ns", "own": "x"}}}
	}
	shown := stored()
	v.show(shown)
	require.Len(t, (&unstructured.Unstructured{Object: shown}).GetLabels(), 5)
	assert.Equal(t, stored(), (&write{visit: v, fields: v.fieldsOf("")}).translateAt("", shown))
}

func TestMentionsAreCountedAndKeepLittle(t *testing.T) {
	flat := someNames.flat(web, "default")
	found := mentionsIn(&unstructured.Unstructured{Object: map[string]any{strings.Repeat("k", 100_000): []any{flat, flat + " " + flat}}})
	require.Len(t, found, 1)
	for one, count := range found {
		assert.LessOrEqual(t, len(one.at), maxPlace)
		assert.Equal(t, 3, count)
	}
}

func TestWhereFlatNamesAreFound(t *testing.T) {
	flat := someNames.flat(web, "default")
	custom := func(content map[string]any) runtime.Object { return &unstructured.Unstructured{Object: content} }
	for name, test := range map[string]struct {
		object runtime.Object
		want   int
	}{
		"in a longer text": {&core.ConfigMap{Data: map[string]string{"a": "x." + flat + ".svc"}}, 1},
		"in bytes":         {&core.Secret{Data: map[string][]byte{"a": []byte(flat)}}, 1},
		"in a key":         {&core.ConfigMap{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{flat: ""}}}, 1},
		"in capitals":      {custom(map[string]any{"a": []any{strings.ToUpper(flat)}}), 1},
		"in base64":        {custom(map[string]any{"a": base64.StdEncoding.EncodeToString([]byte(flat))}), 1},
		"in two fields":    {custom(map[string]any{"a": flat, "b": flat, "c": nil}), 2},
		"in managers only": {custom(map[string]any{"metadata": map[string]any{"managedFields": []any{flat}}}), 0},
		"under that name":  {custom(map[string]any{"spec": map[string]any{"managedFields": []any{flat}}}), 1},
	} {
		found := mentionsIn(test.object)
		assert.Len(t, found, test.want, name)
		for one := range found {
			assert.True(t, someNames.isSealed(one.suffix), name)
		}
	}
}
