package transfer

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// addAll takes objects in YAML, one on each line.
func addAll(t *testing.T, to Sink, lines string) (err error) {
	for line := range strings.Lines(lines) {
		object := &unstructured.Unstructured{}
		require.NoError(t, yaml.Unmarshal([]byte(line), &object.Object))
		err = to.Add(Manifest{}.KindOf(object.GroupVersionKind()), object)
	}
	return err
}

func parse(t *testing.T, text string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	require.NoError(t, utilyaml.Unmarshal([]byte(text), &object.Object))
	return object
}

func TestWhatAComparisonFinds(t *testing.T) {
	manager := func(name, time, field string) string {
		return fmt.Sprintf("{manager: %s, operation: Update, time: %q, fieldsV1: {'f:%s': {}}}", name, time, field)
	}
	const secret = "apiVersion: v1, kind: Secret, "
	for name, test := range map[string]struct{ given, stored, want string }{
		"a list that has grown":       {given: "spec: {plants: [bean]}", stored: "spec: {plants: [bean, bean]}", want: "spec.plants differs"},
		"a field in a list":           {given: "spec: [{a: 1}]", stored: "spec: [{b: 1}]", want: "spec.0.a is missing, spec.0.b is added"},
		"zero and absent":             {given: "spec: {size: 0}", stored: "spec: {}", want: "spec.size is missing"},
		"empty and absent":            {given: "spec: {a: {}, b: [], c: null}, metadata: {labels: {}}", stored: "spec: {}"},
		"a lost status":               {given: "status: {phase: Done}", want: "status is missing"},
		"a first label":               {stored: "metadata: {labels: {a: b}}", want: "metadata.labels.a is added"},
		"finalizers in another order": {given: "metadata: {finalizers: [a, b]}", stored: "metadata: {finalizers: [b, a]}"},
		"an earlier owner of the name": {
			given: "metadata: {ownerReferences: [{kind: A, name: a, uid: now}]}", stored: "metadata: {ownerReferences: [{kind: A, name: a, uid: old}]}",
			want: "metadata.ownerReferences.A/a differs",
		},
		"managers at other times": {
			given:  "metadata: {managedFields: [" + manager("a", "1", "x") + "," + manager("b", "2", "y") + "]}",
			stored: "metadata: {managedFields: [" + manager("b", "3", "y") + "," + manager("a", "4", "x") + "]}",
		},
		"a manager of other fields": {
			given: "metadata: {managedFields: [" + manager("a", "1", "x") + "]}", stored: "metadata: {managedFields: [" + manager("a", "1", "y") + "]}",
			want: "metadata.managedFields.a differs",
		},
		"base64 over two lines": {given: secret + `data: {k: "cHJl\nY2lvdXM="}`, stored: secret + "data: {k: cHJlY2lvdXM=}"},
	} {
		assert.Equal(t, test.want, differencesOf(parse(t, "{"+test.given+"}"), parse(t, "{"+test.stored+"}")).String(), name)
	}
}

func TestWhoIsAMember(t *testing.T) {
	for subject, isAccount := range map[string]bool{
		"{kind: ServiceAccount, namespace: default, name: robot}":           true,
		"{kind: User, name: 'system:serviceaccount:default:robot'}":         true,
		"{kind: User, name: 'system:serviceaccount:web/default:robot'}":     true,
		"{kind: Group, name: 'system:serviceaccounts:default'}":             true,
		"{kind: User, name: 'system:serviceaccount:other/default:robot'}":   false,
		"{kind: ServiceAccount, namespace: _platform/default, name: robot}": false,
		"{kind: User, name: alice}":                                         false,
		"{kind: Group, name: 'system:authenticated'}":                       false,
	} {
		assert.Equal(t, isAccount, isOwnAccount(parse(t, subject).Object, "web"), subject)
	}
}

func TestWhatGoesWithAnObjectThatIsBeingDeleted(t *testing.T) {
	const going = "deletionTimestamp: '2026-01-01T00:00:00Z'"
	secret := func(name, metadata string, owners ...string) string {
		for i, owner := range owners {
			owners[i] = fmt.Sprintf("{apiVersion: v1, kind: Secret, name: %[1]s, uid: %[1]s}", owner)
		}
		return fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %[1]s, uid: %[1]s, ownerReferences: [%s], %s}}\n", name, strings.Join(owners, ","), metadata)
	}
	snapshot := NewSnapshotInMemory(1 << 20)
	require.NoError(t, addAll(t, snapshot, secret("grandchild", "", "child")+secret("child", "", "going")+secret("going", going)+
		secret("live", "")+secret("shared", "", "going", "live")+secret("orphaning", going+", finalizers: [orphan]")+secret("orphan", "", "orphaning")+
		secret("inside", "namespace: closing")+"{apiVersion: v1, kind: Namespace, metadata: {name: closing, "+going+"}}"))
	var names []string
	for e := range snapshot.doomed() {
		names = append(names, e.name)
	}
	assert.ElementsMatch(t, []string{"going", "child", "grandchild", "orphaning", "closing", "inside"}, names)
}
