package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Organization owns projects. Its grants live in the platform namespace organization-NAME.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Display Name",type=string,JSONPath=`.metadata.annotations.kubernetes\.io/display-name`
// +kubebuilder:printcolumn:name="Type",type=string,JSONPath=`.spec.type`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
type Organization struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec describes the organization.
	// +kubebuilder:default={}
	// +optional
	Spec OrganizationSpec `json:"spec,omitzero"`
	// Status is written by the server alone.
	// +optional
	Status OrganizationStatus `json:"status,omitzero"`
}

// OrganizationSpec describes an organization. The server stores it and acts on none of it.
type OrganizationSpec struct {
	// Type is Personal or Standard.
	// +kubebuilder:validation:Enum=Personal;Standard
	// +kubebuilder:default=Standard
	// +optional
	Type string `json:"type,omitempty"`
	// ContactInfo says how to reach the organization. Its fields are kept as given.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	ContactInfo *runtime.RawExtension `json:"contactInfo,omitempty"`
}

// OrganizationStatus is the state of an organization.
type OrganizationStatus struct {
	// Conditions are Ready and, during deletion, ResourceCleanup.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// State sums the conditions up, as Pending, Ready or Terminating.
	// +optional
	State string `json:"state,omitempty"`
}

// OrganizationList is a list of organizations.
//
// +kubebuilder:object:root=true
type OrganizationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Organization `json:"items"`
}
