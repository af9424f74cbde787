package v1alpha1

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// DiscoveryContextPolicy says in which contexts resources are discoverable.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=dcp
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Matched",type=string,JSONPath=`.status.conditions[?(@.type=="RulesMatched")].status`
// +kubebuilder:printcolumn:name="Effective",type=string,JSONPath=`.status.conditions[?(@.type=="RulesEffective")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type DiscoveryContextPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec holds the rules.
	Spec PolicySpec `json:"spec"`
	// Status reports rules that have no effect.
	// +optional
	Status PolicyStatus `json:"status,omitzero"`
}

// PolicySpec holds a policy's rules.
type PolicySpec struct {
	// ProjectSelector limits the policy to the projects whose labels it matches.
	// +optional
	ProjectSelector *metav1.LabelSelector `json:"projectSelector,omitempty"`
	// Rules each name some resources and the contexts that show them.
	// +kubebuilder:validation:MaxItems=1000
	// +listType=atomic
	Rules []Rule `json:"rules"`
}

// Rule shows resources in the contexts that it lists, and hides them in the others.
type Rule struct {
	// Group is an API group: "" for the core group, or "*" for any.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[!-~]*$')",message="must be ASCII, with no spaces"
	// +optional
	Group string `json:"group"`
	// Resources are lower-case plural names, or "*" for any. Subresources follow their parent.
	// +kubebuilder:validation:MinItems=1
	// ---
	// A pattern, because a CEL rule over a million names is past the cost that a CRD may have.
	// +kubebuilder:validation:items:Pattern=`^[!-~]+$`
	// +kubebuilder:validation:MaxItems=1000
	// +listType=atomic
	Resources []string `json:"resources"`
	// Versions limit the rule to some versions of the resources, such as v2. With none, or "*", it holds for all.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=100
	// +kubebuilder:validation:items:Pattern=`^(\*|[a-z]([-a-z0-9]*[a-z0-9])?)$`
	// +listType=atomic
	// +optional
	Versions []string `json:"versions,omitempty"`
	// Contexts show the resources. The Platform context shows everything, listed or not.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:items:Enum=Platform;Organization;Project;User
	// +listType=atomic
	Contexts []scope.Type `json:"contexts"`
}

// PolicyStatus reports rules that have no effect.
type PolicyStatus struct {
	// ObservedGeneration is the generation that the conditions describe.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Conditions are Ready, RulesMatched and RulesEffective.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// DiscoveryContextPolicyList is a list of policies.
//
// +kubebuilder:object:root=true
type DiscoveryContextPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []DiscoveryContextPolicy `json:"items"`
}

// OnlyVersions returns the versions that the rule is limited to, or nil if it holds for all.
func (r Rule) OnlyVersions() []string {
	if slices.Contains(r.Versions, "*") {
		return nil
	}
	return r.Versions
}
