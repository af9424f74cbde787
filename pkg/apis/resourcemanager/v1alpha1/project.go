package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// OrganizationLabel names a project's organization. The server sets it.
const OrganizationLabel = GroupName + "/organization-name"

// Project is a control plane of its own, served at projects/NAME/control-plane.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Organization",type=string,JSONPath=`.spec.ownerRef.name`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
type Project struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says who owns the project.
	// +optional
	Spec ProjectSpec `json:"spec,omitzero"`
	// Status is written by the server alone.
	// +optional
	Status ProjectStatus `json:"status,omitzero"`
}

// ProjectSpec says who owns a project.
type ProjectSpec struct {
	// OwnerRef names the project's organization, and cannot change. In an
	// organization's context it is taken from the URL.
	// +optional
	OwnerRef OwnerReference `json:"ownerRef,omitzero"`
}

// OwnerReference names an organization.
type OwnerReference struct {
	// Kind is always Organization.
	// +kubebuilder:validation:Enum=Organization
	// +kubebuilder:default=Organization
	// +optional
	Kind string `json:"kind,omitempty"`
	// Name is the organization's name.
	Name string `json:"name"`
}

// ProjectStatus is the state of a project.
type ProjectStatus struct {
	// Conditions are Ready, Suspended and, during deletion, ResourceCleanup.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// State sums the conditions up, as Pending, Ready, Suspended or Terminating.
	// +optional
	State string `json:"state,omitempty"`
	// Suspensions are the active ones, sorted by reason.
	// +listType=atomic
	// +optional
	Suspensions []ActiveSuspension `json:"suspensions,omitempty"`
}

// ActiveSuspension is what a project's users are told of a ProjectSuspension.
type ActiveSuspension struct {
	// Reason is that of the suspension.
	Reason string `json:"reason"`
	// SuspendedAt is when it was created.
	SuspendedAt metav1.Time `json:"suspendedAt"`
	// ReinstateAuthority says who may have it lifted.
	// +optional
	ReinstateAuthority string `json:"reinstateAuthority,omitempty"`
}

// ProjectList is a list of projects.
//
// +kubebuilder:object:root=true
type ProjectList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Project `json:"items"`
}
