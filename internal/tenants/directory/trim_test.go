package directory_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/tenants/directory"
)

func TestTenantsShareOnlyEqualAnnotations(t *testing.T) {
	const a, b = "tenantplane.io/a", "tenantplane.io/b"
	for name, test := range map[string]struct {
		second, want map[string]string
		isShared     bool
	}{
		"the same":                      {second: map[string]string{a: "1", b: "2"}, want: map[string]string{a: "1", b: "2"}, isShared: true},
		"but for one that is dropped":   {second: map[string]string{a: "1", b: "2", "note": "x"}, want: map[string]string{a: "1", b: "2"}, isShared: true},
		"another value":                 {second: map[string]string{a: "1", b: "3"}, want: map[string]string{a: "1", b: "3"}},
		"a value that reads as the two": {second: map[string]string{a: "1," + b + "=2"}, want: map[string]string{a: "1," + b + "=2"}},
	} {
		t.Run(name, func(t *testing.T) {
			var trimmer directory.Trimmer
			first, second := metav1.ObjectMeta{Annotations: map[string]string{a: "1", b: "2"}}, metav1.ObjectMeta{Annotations: test.second}
			trimmer.Trim(&first)
			trimmer.Trim(&second)
			assert.Equal(t, map[string]string{a: "1", b: "2"}, first.Annotations)
			assert.Equal(t, test.want, second.Annotations)
			assert.Equal(t, test.isShared, reflect.ValueOf(first.Annotations).Pointer() == reflect.ValueOf(second.Annotations).Pointer())
		})
	}
}
