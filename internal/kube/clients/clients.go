// Package clients makes clients and informers, for Kubernetes' kinds and for tenantplane's.
package clients

import (
	"errors"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	discoveryv1alpha1 "github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// Scheme knows tenantplane's kinds.
var Scheme = runtime.NewScheme()

func init() {
	utilruntime.Must(resourcemanager.AddToScheme(Scheme))
	utilruntime.Must(discoveryv1alpha1.AddToScheme(Scheme))
	utilruntime.Must(tenantplane.AddToScheme(Scheme))
}

// Tenantplane holds a client for each of tenantplane's kinds. They are what client-gen would write, less the boilerplate.
type Tenantplane struct {
	Organizations *gentype.ClientWithList[*resourcemanager.Organization, *resourcemanager.OrganizationList]
	Projects      *gentype.ClientWithList[*resourcemanager.Project, *resourcemanager.ProjectList]
	Policies      *gentype.ClientWithList[*discoveryv1alpha1.DiscoveryContextPolicy, *discoveryv1alpha1.DiscoveryContextPolicyList]
	Suspensions   *gentype.ClientWithList[*resourcemanager.ProjectSuspension, *resourcemanager.ProjectSuspensionList]
	Plans         *gentype.ClientWithList[*tenantplane.Plan, *tenantplane.PlanList]
	Memberships   *gentype.ClientWithList[*tenantplane.Membership, *tenantplane.MembershipList]
	Members       *gentype.ClientWithList[*tenantplane.Member, *tenantplane.MemberList]
	Usages        *gentype.ClientWithList[*tenantplane.Usage, *tenantplane.UsageList]
	Providers     *gentype.ClientWithList[*tenantplane.Provider, *tenantplane.ProviderList]
	Enrollments   *gentype.ClientWithList[*tenantplane.Enrollment, *tenantplane.EnrollmentList]
	Offers        *gentype.ClientWithList[*tenantplane.Offer, *tenantplane.OfferList]

	Activities           *gentype.ClientWithList[*tenantplane.Activity, *tenantplane.ActivityList]
	Restores             *gentype.ClientWithList[*tenantplane.Restore, *tenantplane.RestoreList]
	Moments              *gentype.Client[*tenantplane.Moment]
	Erasures             *gentype.Client[*tenantplane.Erasure]
	UsageReports         *gentype.Client[*tenantplane.UsageReport]
	DeletedProjects      *gentype.ClientWithList[*tenantplane.DeletedProject, *tenantplane.DeletedProjectList]
	DeletedOrganizations *gentype.ClientWithList[*tenantplane.DeletedOrganization, *tenantplane.DeletedOrganizationList]
}

func newTenantplane(config *rest.Config, client *http.Client) (*Tenantplane, error) {
	tenants, tenantsErr := restClient(config, client, resourcemanager.SchemeGroupVersion)
	policies, policiesErr := restClient(config, client, discoveryv1alpha1.SchemeGroupVersion)
	customers, customersErr := restClient(config, client, tenantplane.SchemeGroupVersion)
	parameters := runtime.NewParameterCodec(Scheme)
	return &Tenantplane{
		Organizations: gentype.NewClientWithList(kinds.Organizations.Resource, tenants, parameters, "",
			zero[resourcemanager.Organization], zero[resourcemanager.OrganizationList]),
		Projects: gentype.NewClientWithList(kinds.Projects.Resource, tenants, parameters, "",
			zero[resourcemanager.Project], zero[resourcemanager.ProjectList]),
		Policies: gentype.NewClientWithList(kinds.Policies.Resource, policies, parameters, "",
			zero[discoveryv1alpha1.DiscoveryContextPolicy], zero[discoveryv1alpha1.DiscoveryContextPolicyList]),
		Suspensions: gentype.NewClientWithList(kinds.Suspensions.Resource, tenants, parameters, "",
			zero[resourcemanager.ProjectSuspension], zero[resourcemanager.ProjectSuspensionList]),
		Plans: gentype.NewClientWithList(kinds.Plans.Resource, customers, parameters, "", zero[tenantplane.Plan], zero[tenantplane.PlanList]),
		Memberships: gentype.NewClientWithList(kinds.Memberships.Resource, customers, parameters, "",
			zero[tenantplane.Membership], zero[tenantplane.MembershipList]),
		Members:   gentype.NewClientWithList(kinds.Members.Resource, customers, parameters, "", zero[tenantplane.Member], zero[tenantplane.MemberList]),
		Usages:    gentype.NewClientWithList(kinds.Usages.Resource, customers, parameters, "", zero[tenantplane.Usage], zero[tenantplane.UsageList]),
		Providers: gentype.NewClientWithList(kinds.Providers.Resource, customers, parameters, "", zero[tenantplane.Provider], zero[tenantplane.ProviderList]),
		Enrollments: gentype.NewClientWithList(kinds.Enrollments.Resource, customers, parameters, "",
			zero[tenantplane.Enrollment], zero[tenantplane.EnrollmentList]),
		Offers: gentype.NewClientWithList(kinds.Offers.Resource, customers, parameters, "", zero[tenantplane.Offer], zero[tenantplane.OfferList]),

		Activities:   gentype.NewClientWithList(kinds.Activities.Resource, customers, parameters, "", zero[tenantplane.Activity], zero[tenantplane.ActivityList]),
		Restores:     gentype.NewClientWithList(kinds.Restores.Resource, customers, parameters, "", zero[tenantplane.Restore], zero[tenantplane.RestoreList]),
		Moments:      gentype.NewClient(kinds.Moments.Resource, customers, parameters, "", zero[tenantplane.Moment]),
		Erasures:     gentype.NewClient(kinds.Erasures.Resource, customers, parameters, "", zero[tenantplane.Erasure]),
		UsageReports: gentype.NewClient(kinds.UsageReports.Resource, customers, parameters, "", zero[tenantplane.UsageReport]),
		DeletedProjects: gentype.NewClientWithList(kinds.DeletedProjects.Resource, customers, parameters, "",
			zero[tenantplane.DeletedProject], zero[tenantplane.DeletedProjectList]),
		DeletedOrganizations: gentype.NewClientWithList(kinds.DeletedOrganizations.Resource, customers, parameters, "",
			zero[tenantplane.DeletedOrganization], zero[tenantplane.DeletedOrganizationList]),
	}, errors.Join(tenantsErr, policiesErr, customersErr)
}

func zero[T any]() *T { return new(T) }

func restClient(config *rest.Config, client *http.Client, version schema.GroupVersion) (*rest.RESTClient, error) {
	config = rest.CopyConfig(config)
	config.APIPath = "/apis"
	config.ContentConfig = rest.ContentConfig{
		ContentType:          runtime.ContentTypeJSON,
		GroupVersion:         &version,
		NegotiatedSerializer: serializer.NewCodecFactory(Scheme).WithoutConversion(),
	}
	return rest.RESTClientForConfigAndClient(config, client)
}
