package objects

import (
	"io"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// An object's project is in its key. Readers are shown it as an annotation, the stamp, which is never stored.

// Stamp marks obj as belonging to the project of s, or else to the platform.
func Stamp(obj metav1.Object, s scope.Scope) {
	project := ""
	if s.Type == scope.Project {
		project = s.Name
	}
	annotations := obj.GetAnnotations()
	if current, ok := annotations[scope.ProjectAnnotation]; ok && current == project {
		return
	}
	// The map may be shared with other requests, or be a copy, as an Unstructured's is.
	stamped := make(map[string]string, len(annotations)+1)
	maps.Copy(stamped, annotations)
	stamped[scope.ProjectAnnotation] = project
	obj.SetAnnotations(stamped)
}

// stampFromKey overrules whatever the stored object, or a converter, says of its project.
func stampFromKey(obj metav1.Object, at keys.Location) {
	if at.Segment != "" {
		Stamp(obj, at.Scope())
	}
}

// WithoutStamp encodes objects for storing. It changes each for a moment, as upstream's store does with the resourceVersion.
func WithoutStamp(next runtime.Encoder) runtime.Encoder { return unstamping{Encoder: next} }

type unstamping struct{ runtime.Encoder }

func (u unstamping) Encode(obj runtime.Object, out io.Writer) error {
	object := obj.(metav1.Object)
	stamped := object.GetAnnotations()
	if _, isStamped := stamped[scope.ProjectAnnotation]; isStamped {
		var others map[string]string
		if len(stamped) > 1 {
			others = maps.Clone(stamped)
			delete(others, scope.ProjectAnnotation)
		}
		object.SetAnnotations(others)
		defer object.SetAnnotations(stamped)
	}
	return u.Encoder.Encode(obj, out)
}
