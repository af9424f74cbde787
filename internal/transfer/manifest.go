// Package transfer copies a project's objects through the Kubernetes API alone. Export, import, clone, copy and templates all use it.
//
// Export sends objects to a Sink, which is an archive or a Snapshot. Check works out what importing a Snapshot would do, and Run does it.
// Run ends by comparing what is stored with the Snapshot, and succeeds only if they are the same.
package transfer

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/catalog"
)

// Manifest says what was exported.
type Manifest struct {
	Origin `json:",inline"`
	// Projects are those of an organization's export, each of which has a manifest of its own.
	Projects   []string    `json:"projects,omitempty"`
	ExportedAt metav1.Time `json:"exportedAt"`
	// Revision is the resourceVersion at which all the kinds were read, except those that were read separately.
	Revision string `json:"revision"`
	Kinds    []Kind `json:"kinds"`
	// Excluded are the resources that the user chose to go without.
	Excluded []string `json:"excluded,omitempty"`
	// Notes say what the export lacks, or may lack.
	Notes []string `json:"notes,omitempty"`
}

// Kind is one kind in one version.
type Kind struct {
	// Resource is a name such as secrets or widgets.example.com.
	Resource string `json:"resource"`
	Version  string `json:"version"`
	Kind     string `json:"kind"`
	// Objects is how many were exported.
	Objects int `json:"objects"`
	// Separately is true for a backend's kind, which has a store and revisions of its own.
	Separately bool `json:"separately,omitempty"`
}

func (k Kind) groupResource() schema.GroupResource { return schema.ParseGroupResource(k.Resource) }

// GroupVersionKind is what the kind's objects say that they are.
func (k Kind) GroupVersionKind() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: k.groupResource().Group, Version: k.Version, Kind: k.Kind}
}

func (k Kind) asResource() catalog.Resource {
	return catalog.Resource{GroupVersionResource: k.groupResource().WithVersion(k.Version), Kind: k.Kind}
}

// Count returns how many objects were exported.
func (m Manifest) Count() (objects int) {
	for _, kind := range m.Kinds {
		objects += kind.Objects
	}
	return objects
}

// SetKinds is for an export that reads objects in whichever versions they are stored in, and counts them as it goes.
func (m *Manifest) SetKinds(counts map[Kind]int) {
	for kind, count := range counts {
		kind.Objects = count
		m.Kinds = append(m.Kinds, kind)
	}
	slices.SortFunc(m.Kinds, func(a, b Kind) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Version, b.Version))
	})
}

// Sink takes each exported object.
type Sink interface {
	Add(Kind, *unstructured.Unstructured) error
}

// Progress starts a task of so many steps, or of an unknown number if that is zero. Any goroutine may call step.
type Progress func(task string, steps int) (step, end func())

// Start may be called on a nil Progress.
func (p Progress) Start(task string, steps int) (step, end func()) {
	if p == nil {
		return func() {}, func() {}
	}
	return p(task, steps)
}
