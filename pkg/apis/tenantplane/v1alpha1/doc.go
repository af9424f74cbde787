// Package v1alpha1 holds the kinds of the group tenantplane.io: Plan, Provider and Enrollment, which are stored in etcd;
// Membership, Member, Offer and Usage, which the server works out for each request; and Activity, Restore and the other kinds of history.
//
// +kubebuilder:object:generate=true
// +kubebuilder:skip
// +k8s:openapi-gen=true
// +k8s:openapi-model-package=io.tenantplane.v1alpha1
// +groupName=tenantplane.io
package v1alpha1
