// Package v1alpha1 holds the DiscoveryContextPolicy kind.
//
// +kubebuilder:object:generate=true
// +groupName=discovery.miloapis.com
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupName is the API group of these kinds.
const GroupName = "discovery.miloapis.com"

// ParentContextsAnnotation, on a CRD or an APIService, lists the contexts that show it.
const ParentContextsAnnotation = GroupName + "/parent-contexts"

// SchemeGroupVersion is the group and version of these kinds.
var SchemeGroupVersion = schema.GroupVersion{Group: GroupName, Version: "v1alpha1"}

// AddToScheme registers the kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(SchemeGroupVersion, &DiscoveryContextPolicy{}, &DiscoveryContextPolicyList{})
	metav1.AddToGroupVersion(scheme, SchemeGroupVersion)
	return nil
}
