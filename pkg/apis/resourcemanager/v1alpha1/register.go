// Package v1alpha1 holds the kinds Organization, Project and ProjectSuspension.
//
// +kubebuilder:object:generate=true
// +groupName=resourcemanager.miloapis.com
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupName is the API group of these kinds.
const GroupName = "resourcemanager.miloapis.com"

// ConditionReady is true once an organization's or a project's URL is served.
// It stays true during deletion, so that controllers can remove their finalizers.
const ConditionReady = "Ready"

// ConditionResourceCleanup reports how far a deletion has come, and what it waits for.
const ConditionResourceCleanup = "ResourceCleanup"

// The reasons of ConditionResourceCleanup.
const (
	ReasonCleanupStarted            = "CleanupStarted"
	ReasonCleanupAwaitingCompletion = "CleanupAwaitingCompletion"
	ReasonCleanupComplete           = "CleanupComplete"
)

// SchemeGroupVersion is the group and version of these kinds.
var SchemeGroupVersion = schema.GroupVersion{Group: GroupName, Version: "v1alpha1"}

// AddToScheme registers the kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(SchemeGroupVersion, &Organization{}, &OrganizationList{}, &Project{}, &ProjectList{}, &ProjectSuspension{}, &ProjectSuspensionList{})
	metav1.AddToGroupVersion(scheme, SchemeGroupVersion)
	return nil
}
