package v1alpha1

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Enrollment lets the provider of the same name act in a project. The provider may do what both its own rules and these allow.
//
// +kubebuilder:object:root=true
type Enrollment struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what the project has accepted.
	// +optional
	Spec EnrollmentSpec `json:"spec,omitzero"`
	// Status is set by the server.
	// +optional
	Status EnrollmentStatus `json:"status,omitzero"`
}

// EnrollmentSpec is what a project has accepted.
type EnrollmentSpec struct {
	// Rules are those that the project accepts. If they are left out, a new Enrollment gets what the provider asks for now,
	// and one that exists keeps what it has.
	// +listType=atomic
	// +optional
	Rules []ProviderRule `json:"rules,omitzero"`
}

// EnrollmentStatus is set by the server.
type EnrollmentStatus struct {
	// ProviderUID is that of the provider. A later one of the same name gains nothing from this Enrollment.
	// +optional
	ProviderUID types.UID `json:"providerUID,omitempty"`
	// ProjectUID is that of the project, which the provider may still hear of after it has gone.
	// +optional
	ProjectUID types.UID `json:"projectUID,omitempty"`
	// Organization is the project's.
	// +optional
	Organization string `json:"organization,omitempty"`
	// Offers are the API groups that the provider offers.
	// +listType=set
	// +optional
	Offers []string `json:"offers,omitempty"`
	// Pending are the rules that the provider asks for, and that the project has not accepted in full.
	// +listType=atomic
	// +optional
	Pending []ProviderRule `json:"pending,omitempty"`
	// Automatic is true if the platform keeps this Enrollment, and the project cannot change it.
	// +optional
	Automatic bool `json:"automatic,omitempty"`
}

// EnrollmentList is a list of enrollments.
//
// +kubebuilder:object:root=true
type EnrollmentList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Enrollment `json:"items"`
}

// OfferState says where a project stands with a provider.
type OfferState string

// The states of an offer.
const (
	OfferAvailable   OfferState = "Available"
	OfferEnabled     OfferState = "Enabled"
	OfferAsksForMore OfferState = "AsksForMore"
	OfferAutomatic   OfferState = "Automatic"
	// OfferClosed is seen only by a provider's home project, if that may not enroll.
	OfferClosed OfferState = "Closed"
)

// Offer is what a project is shown of a provider that it may enroll with, has enrolled with, or is the home of. It has the provider's name.
//
// +kubebuilder:object:root=true
type Offer struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Description is the provider's.
	Description string `json:"description,omitempty"`
	// State is Available, Enabled, AsksForMore, Automatic or Closed.
	State OfferState `json:"state"`
	// Groups are the API groups that the provider offers.
	// +listType=set
	Groups []string `json:"groups,omitempty"`
	// Rules are what the provider asks for.
	// +listType=atomic
	Rules []ProviderRule `json:"rules,omitempty"`
	// Subjects act as the provider. Only its home project is shown them.
	// +listType=atomic
	Subjects []rbacv1.Subject `json:"subjects,omitempty"`
}

// OfferList is a list of offers.
//
// +kubebuilder:object:root=true
type OfferList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Offer `json:"items"`
}
