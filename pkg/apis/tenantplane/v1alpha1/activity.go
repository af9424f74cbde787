package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Activity is one entry in a tenant's history. Its name is its ID. A list has the newest first.
//
// A list can select on the fields actor, verb, project, target.resource, target.namespace and target.name.
// It also takes since=TIME, in RFC 3339, and after=ID.
//
// +kubebuilder:object:root=true
type Activity struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Project is empty for what happened to the organization itself.
	Project string `json:"project,omitempty"`
	// Time is when it first happened.
	Time metav1.MicroTime `json:"time"`
	// LastTime is when it was last repeated.
	LastTime metav1.MicroTime `json:"lastTime"`
	// Count is how often it happened.
	Count int64 `json:"count"`

	// Verb is create, update or delete, or remove for the end of a deletion that waited. A request that changed nothing has its own.
	Verb string `json:"verb"`
	// Refused is true if the request was answered with 403.
	Refused bool `json:"refused,omitempty"`
	// Target is what it happened to.
	Target Target `json:"target"`
	// Actor is absent if the server stopped before it had recorded who made a change.
	Actor *Actor `json:"actor,omitempty"`

	// Paths are the fields that an update changed. A list that has been cut, at 20 or sooner, ends in "...".
	// +listType=atomic
	Paths []string `json:"paths,omitempty"`
	// Grant is set for a change of membership.
	Grant *GrantChange `json:"grant,omitempty"`
	// Cause is the deletion that made the server delete this.
	Cause *Cause `json:"cause,omitempty"`
	// Restore is the name of the restore that made this change.
	Restore string `json:"restore,omitempty"`
	// Summary is true if it counts many objects' entries, because the tenant was past its limit for the day.
	Summary bool `json:"summary,omitempty"`
}

// Target names an object, or some.
type Target struct {
	// Resource is a name such as secrets or widgets.example.com.
	Resource string `json:"resource,omitempty"`
	// Subresource is a name such as status or token.
	Subresource string `json:"subresource,omitempty"`
	// Namespace is empty for a cluster-scoped object, and for all namespaces.
	Namespace string `json:"namespace,omitempty"`
	// Name is empty for many objects.
	Name string `json:"name,omitempty"`
}

// Actor says who made a request.
type Actor struct {
	// Name is the user's, after any impersonation.
	Name string `json:"name"`
	// Impersonator is who signed in, if that was somebody else.
	Impersonator string `json:"impersonator,omitempty"`
	// Provider is the one that the user acted as.
	Provider string `json:"provider,omitempty"`
	// Client is what the User-Agent header claimed.
	Client string `json:"client,omitempty"`
}

// GrantChange is what a change to a binding did. Each list has at most 20 subjects, and then "...".
type GrantChange struct {
	// Role is the one that the binding gives.
	Role string `json:"role"`
	// Added are the subjects who gained it, each as KIND NAME.
	// +listType=atomic
	Added []string `json:"added,omitempty"`
	// Removed are those who lost it.
	// +listType=atomic
	Removed []string `json:"removed,omitempty"`
}

// Cause is a deletion that led to another.
type Cause struct {
	// Kind is that of the object which was deleted first: an owner, a namespace, a CRD, the project or its organization.
	Kind string `json:"kind"`
	// Name is that object's.
	Name string `json:"name"`
	// Activity is the ID of its deletion, if the tenant has that entry.
	Activity string `json:"activity,omitempty"`
}

// ActivityList is a list of activities.
//
// +kubebuilder:object:root=true
type ActivityList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Activity `json:"items"`
}

// Difference is the subresource diff of an Activity: the object before and after. It never holds a Secret's values.
//
// +kubebuilder:object:root=true
type Difference struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Before is absent for a creation.
	Before *runtime.RawExtension `json:"before,omitempty"`
	// After is absent for a deletion.
	After *runtime.RawExtension `json:"after,omitempty"`
	// OnlyLast is true if it shows only the last of the entry's repeats, because others changed the object between them.
	OnlyLast bool `json:"onlyLast,omitempty"`
}
