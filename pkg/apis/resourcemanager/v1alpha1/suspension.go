package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ConditionSuspended is true while a project has an active suspension.
const ConditionSuspended = "Suspended"

// SuspensionLifted is the phase of a suspension that no longer holds.
const SuspensionLifted = "Lifted"

// CauseProjectSuspended is the type of the cause that a refused write is given.
const CauseProjectSuspended metav1.CauseType = "ProjectSuspended"

// ProjectSuspension, at the platform, stops creates and updates in a project. Deleting it lifts it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:selectablefield:JSONPath=`.spec.projectRef.name`
// +kubebuilder:printcolumn:name="Project",type=string,JSONPath=`.spec.projectRef.name`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.spec.reason`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ProjectSuspension struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says which project is suspended, and why. Only its description may change. Other fields are kept as given.
	// +kubebuilder:pruning:PreserveUnknownFields
	Spec ProjectSuspensionSpec `json:"spec"`
	// Status says whether the suspension still holds. Other fields are kept as given.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	Status ProjectSuspensionStatus `json:"status,omitzero"`
}

// ProjectSuspensionSpec says which project is suspended, and why.
type ProjectSuspensionSpec struct {
	// ProjectRef names the project.
	ProjectRef ProjectReference `json:"projectRef"`
	// Reason is shown to the project's users.
	// +kubebuilder:validation:Enum=Fraud;Abuse;Billing;Compliance;Administrative
	Reason string `json:"reason"`
	// ReinstateAuthority says who may have the suspension lifted. The server only records it.
	// +kubebuilder:validation:Enum=Operator;Consumer
	// +kubebuilder:default=Operator
	// +optional
	ReinstateAuthority string `json:"reinstateAuthority,omitempty"`
	// RequestedBy is the caller, unless it is given.
	// +optional
	RequestedBy string `json:"requestedBy,omitempty"`
	// Description is free text, which the project's users are not shown.
	// +optional
	Description string `json:"description,omitempty"`
}

// ProjectReference names a project.
type ProjectReference struct {
	// Name is the project's name.
	Name string `json:"name"`
}

// ProjectSuspensionStatus says whether a suspension still holds.
type ProjectSuspensionStatus struct {
	// Phase is Active or Lifted. Empty counts as Active.
	// +kubebuilder:validation:Enum=Active;Lifted
	// +optional
	Phase string `json:"phase,omitempty"`
}

// ProjectSuspensionList is a list of suspensions.
//
// +kubebuilder:object:root=true
type ProjectSuspensionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ProjectSuspension `json:"items"`
}
