package directory_test

import (
	"maps"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/tenants/directory"
)

func TestTenantsShareOnlyEqualLabels(t *testing.T) {
	for name, test := range map[string]struct {
		second   map[string]string
		isShared bool
	}{
		"the same":                      {second: map[string]string{"a": "1", "b": "2"}, isShared: true},
		"another value":                 {second: map[string]string{"a": "1", "b": "3"}},
		"a value that reads as the two": {second: map[string]string{"a": "1,b=2"}},
	} {
		t.Run(name, func(t *testing.T) {
			var trimmer directory.Trimmer
			first, second := metav1.ObjectMeta{Labels: map[string]string{"a": "1", "b": "2"}}, metav1.ObjectMeta{Labels: maps.Clone(test.second)}
			trimmer.Trim(&first)
			trimmer.Trim(&second)
			assert.Equal(t, map[string]string{"a": "1", "b": "2"}, first.Labels)
			assert.Equal(t, test.second, second.Labels)
			assert.Equal(t, test.isShared, reflect.ValueOf(first.Labels).Pointer() == reflect.ValueOf(second.Labels).Pointer())
		})
	}
}
