package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Usage is what one project stores, beside its limits. It has the project's name and creation time, and its labels, inherited ones included.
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
	// Resources has each kind that the project holds, hidden ones included, and each that its plan names. It leaves out those of backends.
	// +listType=map
	// +listMapKey=resource
	Resources []ResourceUsage `json:"resources"`
}

// ResourceUsage is what a project stores of one kind.
type ResourceUsage struct {
	// Resource is a name such as secrets or widgets.example.com.
	Resource string `json:"resource"`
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
