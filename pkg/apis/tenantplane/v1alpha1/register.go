package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupName is the API group of these kinds.
const GroupName = "tenantplane.io"

// SchemeGroupVersion is the group and version of these kinds.
var SchemeGroupVersion = schema.GroupVersion{Group: GroupName, Version: "v1alpha1"}

// AddToScheme registers the kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(SchemeGroupVersion, &Plan{}, &PlanList{}, &Membership{}, &MembershipList{}, &Member{}, &MemberList{}, &Usage{}, &UsageList{},
		&Provider{}, &ProviderList{}, &Enrollment{}, &EnrollmentList{}, &Offer{}, &OfferList{},
		&Activity{}, &ActivityList{}, &Difference{}, &Restore{}, &RestoreList{}, &Moment{}, &Erasure{}, &UsageReport{},
		&DeletedProject{}, &DeletedProjectList{}, &DeletedOrganization{}, &DeletedOrganizationList{})
	metav1.AddToGroupVersion(scheme, SchemeGroupVersion)
	return nil
}
