// Package clients makes typed clients for tenantplane's own kinds.
package clients

import (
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

// Scheme knows tenantplane's own kinds.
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
}

// NewTenantplane returns clients for the server at config.
func NewTenantplane(config *rest.Config) (*Tenantplane, error) {
	tenants, err := restClient(config, resourcemanager.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	policies, err := restClient(config, discoveryv1alpha1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	customers, err := restClient(config, tenantplane.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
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
		Members: gentype.NewClientWithList(kinds.Members.Resource, customers, parameters, "", zero[tenantplane.Member], zero[tenantplane.MemberList]),
		Usages:  gentype.NewClientWithList(kinds.Usages.Resource, customers, parameters, "", zero[tenantplane.Usage], zero[tenantplane.UsageList]),
	}, nil
}

func zero[T any]() *T { return new(T) }

func restClient(config *rest.Config, version schema.GroupVersion) (*rest.RESTClient, error) {
	config = rest.CopyConfig(config)
	config.APIPath = "/apis"
	config.ContentConfig = rest.ContentConfig{
		ContentType:          runtime.ContentTypeJSON,
		GroupVersion:         &version,
		NegotiatedSerializer: serializer.NewCodecFactory(Scheme).WithoutConversion(),
	}
	if err := rest.SetKubernetesDefaults(config); err != nil {
		return nil, err
	}
	return rest.RESTClientFor(config)
}
