package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PlanLabel, on a Project or an Organization, names its Plan.
const PlanLabel = GroupName + "/plan"

// Plan is a named set of limits. The label tenantplane.io/plan puts a project, or all of an organization's, on it.
//
// +kubebuilder:object:root=true
type Plan struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what the plan gives.
	// +optional
	Spec PlanSpec `json:"spec,omitzero"`
}

// PlanSpec is what a plan gives.
type PlanSpec struct {
	// Limits replace those of the server's flags.
	// +optional
	Limits PlanLimits `json:"limits,omitzero"`
	// Template names a project whose objects every new project on this plan starts with, Secrets included.
	// It must have the label tenantplane.io/template=true. Of its bindings, only those of its service accounts are copied.
	// +optional
	Template string `json:"template,omitempty"`
}

// PlanLimits are for each project, unless they say otherwise. One that is left out comes from the organization's plan, or else from a flag.
type PlanLimits struct {
	// Bytes is how much a project may store.
	Bytes *resource.Quantity `json:"bytes,omitempty"`
	// ObjectsPerKind is how many objects a project may hold, of each kind that objects does not name.
	ObjectsPerKind *int64 `json:"objectsPerKind,omitempty"`
	// Objects is how many a project may hold of particular kinds, such as secrets or widgets.example.com.
	Objects map[string]int64 `json:"objects,omitempty"`

	// Projects is how many an organization may have.
	Projects *int64 `json:"projects,omitempty"`
	// TotalBytes is how much all of an organization's projects may store together.
	TotalBytes *resource.Quantity `json:"totalBytes,omitempty"`

	// Concurrency is how many requests may compute at once, while other tenants are active.
	Concurrency *int64 `json:"concurrency,omitempty"`
	// RequestsInflight is how many requests may be in progress.
	RequestsInflight *int64 `json:"requestsInflight,omitempty"`
	// InflightBytes is how much memory their bodies and answers may hold.
	InflightBytes *resource.Quantity `json:"inflightBytes,omitempty"`
	// Watches is how many may be open.
	Watches *int64 `json:"watches,omitempty"`
	// WatchBytes is how much memory their queued events and buffers may hold.
	WatchBytes *resource.Quantity `json:"watchBytes,omitempty"`
	// WriteBytesPerSecond is how fast a project may write.
	WriteBytesPerSecond *resource.Quantity `json:"writeBytesPerSecond,omitempty"`
	// RulesPerSubject is how many RBAC rules one user's bindings may add up to.
	RulesPerSubject *int64 `json:"rulesPerSubject,omitempty"`

	// CRDs is how many a project may define for itself.
	CRDs *int64 `json:"crds,omitempty"`
	// CRDBytes is their size together. One may take an eighth.
	CRDBytes *resource.Quantity `json:"crdBytes,omitempty"`
	// CRDRules bounds the cost of compiling them, in CEL expressions, fields, patterns and versions. One may take a quarter.
	CRDRules *int64 `json:"crdRules,omitempty"`
	// AdmissionPolicies is how many validating, and how many mutating, policies a project may have. It may have twice as many bindings.
	AdmissionPolicies *int64 `json:"admissionPolicies,omitempty"`

	// ActivityDays is how long a project's activity is kept.
	ActivityDays *int64 `json:"activityDays,omitempty"`
	// ActivitiesPerDay is how many entries a project gets in a day, before its busiest actors' are summarized.
	ActivitiesPerDay *int64 `json:"activitiesPerDay,omitempty"`
	// HistoryDays is how long old values are kept, and so how far back a project can be restored.
	HistoryDays *int64 `json:"historyDays,omitempty"`
	// HistoryBytes is how much a project's old values may take, before it loses the oldest.
	HistoryBytes *resource.Quantity `json:"historyBytes,omitempty"`
	// TotalHistoryBytes is the same for all of an organization's projects, deleted ones included.
	TotalHistoryBytes *resource.Quantity `json:"totalHistoryBytes,omitempty"`
}

// PlanList is a list of plans.
//
// +kubebuilder:object:root=true
type PlanList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Plan `json:"items"`
}
