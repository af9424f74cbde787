package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Moment asks what a project held at an earlier time. Like an access review, it is created to be answered, and is not stored.
//
// +kubebuilder:object:root=true
type Moment struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the question.
	Spec MomentSpec `json:"spec"`
	// Status is the answer.
	// +optional
	Status MomentStatus `json:"status,omitzero"`
}

// MomentSpec names a moment, and a page of its objects.
type MomentSpec struct {
	// At is as in a Restore. For later pages, give the revision of the first answer.
	At string `json:"at"`
	// Resource asks for the objects of one kind, which the caller must be allowed to list.
	Resource string `json:"resource,omitempty"`
	// Continue is from the page before.
	Continue string `json:"continue,omitempty"`
}

// MomentStatus has the project's kinds or, if one was named, a page of its objects.
type MomentStatus struct {
	// Revision is the one that the moment stands for.
	Revision int64 `json:"revision,omitempty"`
	// Resources are the kinds that the project held, such as secrets or widgets.example.com.
	// +listType=atomic
	Resources []string `json:"resources,omitempty"`
	// Objects are each in the version that it was stored in.
	// +listType=atomic
	Objects []runtime.RawExtension `json:"objects,omitempty"`
	// Continue is empty on the last page.
	Continue string `json:"continue,omitempty"`
}

// Erasure erases old values at once, and for good. It is created to be carried out, and is not stored.
// In an organization it erases those of all the projects, deleted ones included.
//
// +kubebuilder:object:root=true
type Erasure struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec narrows it, in a project.
	// +optional
	Spec Selection `json:"spec,omitzero"`
	// Erased is how many old values there were.
	// +optional
	Erased int64 `json:"erased"`
}

// DeletedTenant is a project or an organization whose old values are still kept.
// Create a Restore at its subresource undelete, and read that for the outcome. Create an Erasure at forget.
type DeletedTenant struct {
	// Tenant is the name that it had.
	Tenant string `json:"tenant"`
	// DeletedAt is when its deletion began.
	DeletedAt metav1.Time `json:"deletedAt"`
	// KeptUntil is when it can no longer come back. That is sooner if its organization passes its limit on old values.
	KeptUntil metav1.Time `json:"keptUntil"`
	// Lost says why it cannot come back, if that is so already. Some of its old values are then still kept, and can be erased.
	Lost string `json:"lost,omitempty"`
}

// DeletedProject is one of an organization's. Its name is the UID that it had.
//
// +kubebuilder:object:root=true
type DeletedProject struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	DeletedTenant     `json:",inline"`
}

// DeletedProjectList is a list of deleted projects.
//
// +kubebuilder:object:root=true
type DeletedProjectList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []DeletedProject `json:"items"`
}

// DeletedOrganization is shown to those who owned it, and to the platform's operators. Its name is the UID that it had.
//
// +kubebuilder:object:root=true
type DeletedOrganization struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	DeletedTenant     `json:",inline"`
}

// DeletedOrganizationList is a list of deleted organizations.
//
// +kubebuilder:object:root=true
type DeletedOrganizationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []DeletedOrganization `json:"items"`
}
