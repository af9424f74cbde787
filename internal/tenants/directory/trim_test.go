package directory_test

import (
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tenantplane/tenantplane/internal/tenants"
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

func TestATrimmedTenantIsRecordedOnlyIfItsOwnUIDWas(t *testing.T) {
	var trimmer directory.Trimmer
	for name, test := range map[string]struct {
		annotations map[string]string
		isRecorded  bool
	}{
		"its own":     {annotations: map[string]string{tenants.InitializedAnnotation: "own"}, isRecorded: true},
		"another's":   {annotations: map[string]string{tenants.InitializedAnnotation: "copied"}},
		"none at all": {annotations: map[string]string{tenants.CreatorAnnotation: "alice"}},
	} {
		t.Run(name, func(t *testing.T) {
			tenant := &metav1.ObjectMeta{UID: "own", Annotations: test.annotations}
			for range 2 {
				trimmer.Trim(tenant)
				assert.Equal(t, test.isRecorded, tenants.IsRecorded(tenant))
			}
			assert.NotContains(t, slices.Collect(maps.Values(tenant.Annotations)), "own", "no other tenant could share that")
		})
	}
	assert.NotEmpty(t, validation.IsQualifiedName(tenants.InitializedMark), "a user could store the mark")
}
