package stores

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestACRDNamesNoVersionThatIsHidden(t *testing.T) {
	for hidden, want := range map[string]struct{ versions, stored []string }{
		"none": {versions: []string{"v1", "v2 storage"}, stored: []string{"v1", "v2"}},
		"v1":   {versions: []string{"v2 storage"}, stored: []string{"v2"}},
		"v2":   {versions: []string{"v1 storage"}, stored: []string{"v1"}},
	} {
		crd := &apiextensions.CustomResourceDefinition{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: "v1 and v2"}},
			Spec:       apiextensions.CustomResourceDefinitionSpec{Version: "v1", Versions: []apiextensions.CustomResourceDefinitionVersion{{Name: "v1"}, {Name: "v2", Storage: true}}},
			Status:     apiextensions.CustomResourceDefinitionStatus{StoredVersions: []string{"v1", "v2"}},
		}
		keepVersions(crd, func(version string) bool { return version != hidden })
		var versions []string
		for _, version := range crd.Spec.Versions {
			if version.Storage {
				version.Name += " storage"
			}
			versions = append(versions, version.Name)
		}
		assert.Equal(t, want.versions, versions, hidden)
		assert.Equal(t, want.stored, crd.Status.StoredVersions, hidden)
		assert.NotContains(t, fmt.Sprint(*crd), hidden)
	}
}
