package objects

import (
	"context"
	"io"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// An object's project is in its key. Those who meet several projects' objects are shown it as an annotation, the stamp, which is never stored.
// Nobody else is, since a client such as Terraform expects back what it wrote.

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

// Unstamp undoes Stamp.
func Unstamp(obj metav1.Object) {
	annotations := obj.GetAnnotations()
	if _, isStamped := annotations[scope.ProjectAnnotation]; !isStamped {
		return
	}
	var others map[string]string
	if len(annotations) > 1 {
		others = maps.Clone(annotations)
		delete(others, scope.ProjectAnnotation)
	}
	obj.SetAnnotations(others)
}

// stampFromKey overrules whatever the stored object, or a converter, says of its project.
func stampFromKey(obj metav1.Object, at keys.Location) {
	if at.Segment != "" {
		Stamp(obj, at.Scope())
	}
}

// AsInItsProject leaves the stamp only on a project's own CRD, which is listed among the platform's.
func AsInItsProject(obj metav1.Object, at keys.Location) {
	switch {
	case at.Resource == kinds.CRDs:
		stampFromKey(obj, at)
	case at.Segment != "":
		Unstamp(obj)
	}
}

// For returns the view that gives a request its objects with the stamp, or without.
func (s *Store) For(ctx context.Context) *Store {
	if request.SpansProjects(ctx) {
		return s.stamping
	}
	return s
}

// WithoutStamp encodes objects for storing. It changes each for a moment, as upstream's store does with the resourceVersion.
func WithoutStamp(next runtime.Encoder) runtime.Encoder { return unstamping{Encoder: next} }

type unstamping struct{ runtime.Encoder }

func (u unstamping) Encode(obj runtime.Object, out io.Writer) error {
	object := obj.(metav1.Object)
	stamped := object.GetAnnotations()
	if _, isStamped := stamped[scope.ProjectAnnotation]; isStamped {
		Unstamp(object)
		defer object.SetAnnotations(stamped)
	}
	return u.Encoder.Encode(obj, out)
}
