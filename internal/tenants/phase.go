package tenants

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
)

// InitializedAnnotation records that a tenant has been set up, and so may hold a customer's data.
//
// Its value is the tenant's own UID, so a copy of the manifest carries no record with it.
// Admission lets only the server set it, and nobody change or remove it.
const InitializedAnnotation = ReservedPrefix + "initialized"

// InitializedMark stands for InitializedAnnotation in a tenant that is only kept in memory, so that tenants can share
// one map of annotations. It is not a valid key, so no stored tenant has it.
const InitializedMark = "(initialized)"

// RefillingAnnotation is on a deleted tenant that is being brought back, in place of being set up. Its value too is the tenant's own UID.
const RefillingAnnotation = ReservedPrefix + "refilling"

// IsRefilling is true while the tenant's objects are being put back.
func (t *Tenant) IsRefilling() bool {
	return t.Phase == Initializing && t.Annotations[RefillingAnnotation] == string(t.UID) && t.UID != ""
}

// Phase is where an organization or a project stands in its life.
type Phase string

const (
	// Initializing has never been served. Only in this phase may set-up clear what is stored under the name.
	Initializing Phase = "Initializing"
	// Active is served.
	Active Phase = "Active"
	// NotReady has been set up, but its Ready condition is not true. It keeps its data, and is not served.
	NotReady Phase = "NotReady"
	// Terminating is being deleted. It is served, so that its users can remove finalizers, and takes no new objects.
	Terminating Phase = "Terminating"
	// Abandoned was deleted before it was set up.
	Abandoned Phase = "Abandoned"
)

// PhaseOf is the one place that works out a tenant's phase.
func PhaseOf(tenant metav1.Object, conditions []metav1.Condition) Phase {
	ready := meta.IsStatusConditionTrue(conditions, resourcemanager.ConditionReady)
	// Release 1 kept no record, and made a tenant Ready only once it was set up.
	initialized := ready || IsRecorded(tenant)
	deleting := tenant.GetDeletionTimestamp() != nil
	switch {
	case deleting && initialized:
		return Terminating
	case deleting:
		return Abandoned
	case ready:
		return Active
	case initialized:
		return NotReady
	default:
		return Initializing
	}
}

// IsRecorded reports whether a tenant carries its own InitializedAnnotation.
func IsRecorded(tenant metav1.Object) bool {
	_, isMarked := tenant.GetAnnotations()[InitializedMark]
	return isMarked || tenant.GetUID() != "" && tenant.GetAnnotations()[InitializedAnnotation] == string(tenant.GetUID())
}

// IsServed reports whether the tenant's users are let in.
func (p Phase) IsServed() bool { return p == Active || p == Terminating }

// IsDeleting reports whether the tenant is on its way out.
func (p Phase) IsDeleting() bool { return p == Terminating || p == Abandoned }

// What users are told of a tenant, in one word.
const (
	StatePending     = "Pending"
	StateReady       = "Ready"
	StateSuspended   = "Suspended"
	StateTerminating = "Terminating"
)

// State is the word for a tenant in this phase.
func (p Phase) State(isSuspended bool) string {
	switch {
	case p.IsDeleting():
		return StateTerminating
	case p != Active:
		return StatePending
	case isSuspended:
		return StateSuspended
	default:
		return StateReady
	}
}
