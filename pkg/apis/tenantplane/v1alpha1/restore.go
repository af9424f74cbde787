package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Restore puts a project's objects back as they were. The server names it, and writes as whoever created it. A dry run gives the plan.
//
// +kubebuilder:object:root=true
type Restore struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says what to put back.
	// +optional
	Spec RestoreSpec `json:"spec,omitzero"`
	// Status is the server's.
	// +optional
	Status RestoreStatus `json:"status,omitzero"`
}

// RevisionPrefix, with a resourceVersion after it, names the moment just after that write.
const RevisionPrefix = "revision:"

// Selection picks some of a project's objects. Each field that is set narrows it.
type Selection struct {
	// Namespace picks that namespace, and what is in it.
	Namespace string `json:"namespace,omitempty"`
	// Resource is a kind, by any name that kubectl takes.
	Resource string `json:"resource,omitempty"`
	// Name needs a resource.
	Name string `json:"name,omitempty"`
}

// RestoreSpec says what to put back.
type RestoreSpec struct {
	Selection `json:",inline"`
	// At is a time in RFC 3339, an age such as 20m, an Activity's ID for just before that, or revision:RESOURCEVERSION.
	// +optional
	At string `json:"at,omitempty"`
	// Prune deletes the objects that are newer.
	Prune bool `json:"prune,omitempty"`
	// PruneUpTo spares the objects that were created after this revision. Give it a dry run's startRevision. The default is the restore's own.
	PruneUpTo int64 `json:"pruneUpTo,omitempty"`
	// Access includes roles, bindings, service accounts and enrollments, and so can bring back somebody's access.
	Access bool `json:"access,omitempty"`
	// Partial is the one field for a deleted tenant. It lets that come back without the objects that are refused.
	Partial bool `json:"partial,omitempty"`
}

// RestorePhase says how far a restore has come.
type RestorePhase string

// The phases.
const (
	// RestorePlanned is the answer to a dry run.
	RestorePlanned RestorePhase = "Planned"
	RestoreRunning RestorePhase = "Running"
	// RestoreSucceeded has put back everything that it did not skip.
	RestoreSucceeded RestorePhase = "Succeeded"
	// RestoreFailed may have put some objects back.
	RestoreFailed RestorePhase = "Failed"
)

// RestoreAction is what a restore does with one object.
type RestoreAction string

// The actions.
const (
	ActionCreate RestoreAction = "Create"
	ActionUpdate RestoreAction = "Update"
	// ActionReplace deletes a newer object of the same name first.
	ActionReplace RestoreAction = "Replace"
	ActionDelete  RestoreAction = "Delete"
	// ActionSkip leaves a difference on purpose.
	ActionSkip RestoreAction = "Skip"
	ActionFail RestoreAction = "Fail"
)

// RestoreStatus is a plan, or an outcome.
type RestoreStatus struct {
	// Phase is Planned, Running, Succeeded or Failed.
	Phase RestorePhase `json:"phase,omitempty"`
	// Message says why it has failed.
	Message string `json:"message,omitempty"`
	// Revision is the one that it goes back to.
	Revision int64 `json:"revision,omitempty"`
	// StartRevision is the one at which it was created. Going back to that undoes it.
	StartRevision int64 `json:"startRevision,omitempty"`
	// Done is how many objects it has written so far. A crash may leave a few uncounted.
	Done int64 `json:"done,omitempty"`
	// Counts has how many objects there are for each action.
	Counts map[RestoreAction]int64 `json:"counts,omitempty"`
	// Steps names up to 200 objects for each action.
	// +listType=atomic
	Steps []RestoreStep `json:"steps,omitempty"`
}

// RestoreStep is what happens to one object.
type RestoreStep struct {
	Target `json:",inline"`
	// Project is set when an organization is brought back.
	Project string `json:"project,omitempty"`
	// Action is Create, Update, Replace, Delete, Skip or Fail.
	Action RestoreAction `json:"action"`
	// Reason says why it is skipped, or fails.
	Reason string `json:"reason,omitempty"`
}

// RestoreList is a list of restores.
//
// +kubebuilder:object:root=true
type RestoreList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Restore `json:"items"`
}
