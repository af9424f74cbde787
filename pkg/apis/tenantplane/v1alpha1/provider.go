package v1alpha1

import (
	"net/url"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Provider is a service that acts in the projects which enroll with it, and nowhere else. Writing one takes a platform grant.
//
// +kubebuilder:object:root=true
type Provider struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says who the provider is, and what it asks for.
	Spec ProviderSpec `json:"spec"`
	// Status is set by the server.
	// +optional
	Status ProviderStatus `json:"status,omitzero"`
}

// The labels of each Namespace in a flat cluster.
const (
	ProjectLabel      = "tenantplane.io/project"
	OrganizationLabel = "tenantplane.io/organization"
	NamespaceLabel    = "tenantplane.io/namespace"
)

// FlatClusterPath returns the URL path of a provider's flat cluster.
func FlatClusterPath(provider string) string {
	return "/providers/" + url.PathEscape(provider) + "/cluster"
}

// EnrollmentPolicy says how a project comes to be enrolled.
type EnrollmentPolicy string

const (
	// EnrollByConsent leaves it to each project.
	EnrollByConsent EnrollmentPolicy = "Consent"
	// EnrollAutomatically enrolls every project that may enroll. It is for the platform's own services.
	EnrollAutomatically EnrollmentPolicy = "Automatic"
)

// ProviderSpec says who a provider is, and what it asks for.
type ProviderSpec struct {
	// Description tells customers what the service does.
	// +optional
	Description string `json:"description,omitempty"`
	// Home is the provider's own project, which holds its service accounts, Leases and Secrets. It cannot be changed.
	// +optional
	Home string `json:"home,omitempty"`
	// Subjects act as the provider. A ServiceAccount is one of the home project's.
	// +listType=atomic
	// +optional
	Subjects []rbacv1.Subject `json:"subjects,omitempty"`
	// Offers are groups of the platform's CRDs. Only the home project and enrolled projects are shown and served them.
	// +listType=set
	// +optional
	Offers []string `json:"offers,omitempty"`
	// Rules are what the provider asks to do in an enrolled project.
	// +listType=atomic
	// +optional
	Rules []ProviderRule `json:"rules,omitempty"`
	// ProjectSelector says which projects may enroll, by their labels under tenantplane.io/. Without one, all may.
	// +optional
	ProjectSelector *metav1.LabelSelector `json:"projectSelector,omitempty"`
	// Enrollment is Consent, which is the default, or Automatic.
	// +optional
	Enrollment EnrollmentPolicy `json:"enrollment,omitempty"`
	// NamespaceFields are the fields of custom resources that hold a namespace's name. The flat cluster translates them.
	// +listType=atomic
	// +optional
	NamespaceFields []NamespaceFields `json:"namespaceFields,omitempty"`
	// EmptyKinds are kinds that the server lacks, and that the flat cluster serves with no objects.
	// +listType=atomic
	// +optional
	EmptyKinds []EmptyKind `json:"emptyKinds,omitempty"`
}

// NamespaceFields are those of one custom resource, in all of its versions.
type NamespaceFields struct {
	// Group is the resource's API group.
	Group string `json:"group"`
	// Resource is its plural name.
	Resource string `json:"resource"`
	// Paths are as in a CRD's printer columns, such as .spec.targets[*].namespace.
	// +listType=set
	Paths []string `json:"paths"`
}

// EmptyKind is a kind that an operator watches, though it can do its work without.
type EmptyKind struct {
	// APIVersion is such as v1 or networking.k8s.io/v1.
	APIVersion string `json:"apiVersion"`
	// Kind is such as Ingress.
	Kind string `json:"kind"`
	// Resource is its plural name, such as ingresses.
	Resource string `json:"resource"`
	// ClusterScoped is true for a kind that is in no namespace.
	// +optional
	ClusterScoped bool `json:"clusterScoped,omitempty"`
}

// ProviderRule is a rule of RBAC, which holds in all of a project's namespaces. It may be for only some objects.
type ProviderRule struct {
	// APIGroups are as in RBAC.
	// +listType=atomic
	APIGroups []string `json:"apiGroups"`
	// Resources are as in RBAC.
	// +listType=atomic
	Resources []string `json:"resources"`
	// ResourceNames are as in RBAC.
	// +listType=atomic
	// +optional
	ResourceNames []string `json:"resourceNames,omitempty"`
	// Verbs are as in RBAC.
	// +listType=atomic
	Verbs []string `json:"verbs"`
	// Selector, if set, hides every object whose labels do not match it. A write that would move an object in or out is refused.
	// +optional
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
}

// PolicyRule returns the rule without its selector.
func (r ProviderRule) PolicyRule() rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: r.APIGroups, Resources: r.Resources, ResourceNames: r.ResourceNames, Verbs: r.Verbs}
}

// ProviderStatus is set by the server.
type ProviderStatus struct {
	// Projects is how many are enrolled.
	Projects int64 `json:"projects"`
	// HomeUID is that of the home project. A later project of the same name is not the provider's.
	// +optional
	HomeUID types.UID `json:"homeUID,omitempty"`
	// NamingKey makes the names of the flat cluster's namespaces impossible to guess. Keep it from customers.
	// +optional
	NamingKey string `json:"namingKey,omitempty"`
}

// ProviderList is a list of providers.
//
// +kubebuilder:object:root=true
type ProviderList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Provider `json:"items"`
}
