package activity

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kubernetes/pkg/apis/core"
	"sigs.k8s.io/yaml"
)

func TestChangedPaths(t *testing.T) {
	custom := func(text string) runtime.Object {
		object := &unstructured.Unstructured{}
		require.NoError(t, yaml.Unmarshal([]byte(text), &object.Object))
		return object
	}
	for _, test := range []struct {
		before, after runtime.Object
		want          []string
	}{
		{before: custom("{spec: {a: 1, b: [1], c: x}}"), after: custom("{spec: {a: 2, b: [1, 2], d: x}}"), want: []string{"spec.a", "spec.b", "spec.c", "spec.d"}},
		{before: custom("{}"), after: custom("{status: {deep: {er: 1}, empty: {}}}"), want: []string{"status.deep.er", "status.empty"}},
		{before: custom("{spec: {a: 1}}"), after: custom("{spec: text}"), want: []string{"spec"}},
		{before: custom("{metadata: {generation: 1}}"), after: custom("{metadata: {generation: 2, finalizers: [a]}}"), want: []string{"metadata.finalizers"}},
		{
			before: &core.Secret{Data: map[string][]byte{"same": {1}, "tls.key": {1}}},
			after:  &core.Secret{Data: map[string][]byte{"same": {1}, "tls.key": {2}}, Immutable: new(true)},
			want:   []string{`data["tls.key"]`, "immutable"},
		},
	} {
		assert.Equal(t, test.want, changedPaths(test.before, test.after))
	}

	many := &core.ConfigMap{Data: map[string]string{}}
	for i := range 5000 {
		many.Data[fmt.Sprint(i)] = ""
	}
	paths := changedPaths(&core.ConfigMap{}, many)
	assert.Len(t, paths, maxListed+1)
	assert.Equal(t, more, paths[maxListed])
}
