package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// NewProjectUsage is a name that no project can have. In an organization's context, its Usage has the limits that a new project would get.
const NewProjectUsage = "-"

// Usage is what one project stores, beside its limits. It has the project's name and creation time, and its labels, inherited ones included.
// Its resourceVersion is the revision at which the counts are exact.
//
// +kubebuilder:object:root=true
type Usage struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Organization is the project's.
	Organization string `json:"organization"`
	// Plan is the project's own, or else its organization's.
	Plan string `json:"plan,omitempty"`
	// State is Pending, Ready, Suspended or Terminating.
	State string `json:"state"`
	// Bytes is the size of all its objects, as they are stored.
	Bytes int64 `json:"bytes"`
	// BytesLimit is how much it may store.
	BytesLimit int64 `json:"bytesLimit"`
	// ObjectsLimit is how many objects it may hold of a kind that resources does not list.
	ObjectsLimit int64 `json:"objectsLimit"`
	// Resources has each kind that the project holds, hidden ones included, and each that its plan names.
	// +listType=map
	// +listMapKey=resource
	Resources []ResourceUsage `json:"resources"`
	// Backends has the kinds that the project may hold in backends, whose objects are not counted.
	// +listType=atomic
	Backends []ServedResource `json:"backends,omitempty"`
}

// ServedResource says where to list a kind, which the project's discovery may hide.
type ServedResource struct {
	// Resource is a name such as secrets or widgets.example.com. It is *.GROUP for a backend that has not said what it serves.
	Resource string `json:"resource"`
	// Version is the one that needs no conversion, if that is served. It is empty if none is.
	Version string `json:"version,omitempty"`
	// Kind is the name of its objects' kind.
	Kind string `json:"kind,omitempty"`
}

// ResourceUsage is what a project stores of one kind.
type ResourceUsage struct {
	ServedResource `json:",inline"`
	// Objects is how many the project holds.
	Objects int64 `json:"objects"`
	// ObjectsLimit is how many it may hold.
	ObjectsLimit int64 `json:"objectsLimit"`
	// Bytes is their size, as they are stored.
	Bytes int64 `json:"bytes"`
}

// UsageList is a list of usages.
//
// +kubebuilder:object:root=true
type UsageList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Usage `json:"items"`
}
