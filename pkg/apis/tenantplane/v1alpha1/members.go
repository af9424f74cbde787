package v1alpha1

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Membership is an organization or a project in which the caller, or one of their groups, has a binding.
// Its name is organization-NAME or project-NAME. It has that tenant's labels and creation time.
//
// +kubebuilder:object:root=true
type Membership struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Organization is the organization itself, or the project's.
	Organization string `json:"organization"`
	// Project is empty for a membership of an organization, which holds in all its projects.
	Project string `json:"project,omitempty"`
	// Plan is the tenant's own, or else its organization's.
	Plan string `json:"plan,omitempty"`
	// State is Pending, Ready, Suspended or Terminating.
	State string `json:"state"`
	// Roles are those that the caller has there.
	// +listType=set
	Roles []string `json:"roles"`
}

// MembershipName takes Organization or Project, and that tenant's name. Whoever deletes their Membership leaves the tenant.
func MembershipName(kind, tenant string) string { return strings.ToLower(kind) + "-" + tenant }

// MembershipList is a list of memberships.
//
// +kubebuilder:object:root=true
type MembershipList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Membership `json:"items"`
}

// Member is a user, a group or a service account that has a role in a tenant. A project's members include its organization's, and an
// organization's include those of all its projects.
//
// +kubebuilder:object:root=true
type Member struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Subject is who has the roles.
	Subject Subject `json:"subject"`
	// Grants are their roles, and where each comes from.
	// +listType=atomic
	Grants []Grant `json:"grants"`
}

// Subject is someone whom a binding names.
type Subject struct {
	// Kind is User, Group, ServiceAccount or Provider.
	Kind string `json:"kind"`
	// Name is as the binding has it.
	Name string `json:"name"`
	// Project is that of a service account. It is empty for one of the platform's.
	Project string `json:"project,omitempty"`
	// Namespace is that of a service account.
	Namespace string `json:"namespace,omitempty"`
}

// Grant is what one binding gives.
type Grant struct {
	// Role is the name of the role.
	Role string `json:"role"`
	// RoleKind is Role or ClusterRole or, for a provider, Enrollment.
	RoleKind string `json:"roleKind"`
	// Organization is set if the binding is an organization's, and so holds in all its projects.
	Organization string `json:"organization,omitempty"`
	// Project is set if the binding is a project's.
	Project string `json:"project,omitempty"`
	// Namespace is set if the binding holds in only one of the project's namespaces.
	Namespace string `json:"namespace,omitempty"`
	// Binding is the binding's name. A project is not shown those of its organization.
	Binding string `json:"binding,omitempty"`
}

// String describes the grant for a person.
func (g Grant) String() string {
	switch {
	case g.Project == "":
		return g.Role + " in Organization " + g.Organization
	case g.Namespace == "":
		return g.Role + " in Project " + g.Project
	default:
		return g.Role + " in namespace " + g.Namespace + " of Project " + g.Project
	}
}

// MemberList is a list of members.
//
// +kubebuilder:object:root=true
type MemberList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Member `json:"items"`
}
