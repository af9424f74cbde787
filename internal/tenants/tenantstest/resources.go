package tenantstest

import (
	"strings"
	"testing"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
)

// Resolver knows the built-in kinds, and the CRDs and APIServices among objects. Each backend lists one kind, Thing.
func Resolver(t testing.TB, objects ...runtime.Object) *resources.Resolver {
	resolver := &resources.Resolver{
		Catalog:     catalog.New(),
		CRDs:        clients.NewInformer(nil, &apiextensionsv1.CustomResourceDefinition{}, kinds.CRDs, nil),
		APIServices: clients.NewInformer(nil, &apiregistrationv1.APIService{}, kinds.APIServices, nil),
	}
	Fill[*apiextensionsv1.CustomResourceDefinition](t, resolver.CRDs.GetStore(), objects)
	Fill[*apiregistrationv1.APIService](t, resolver.APIServices.GetStore(), objects)

	listed := map[schema.GroupVersion][]apidiscoveryv2.APIResourceDiscovery{}
	list := func(resource schema.GroupVersionResource, kind string) {
		listed[resource.GroupVersion()] = append(listed[resource.GroupVersion()], apidiscoveryv2.APIResourceDiscovery{
			Resource: resource.Resource, SingularResource: strings.ToLower(kind), ResponseKind: &metav1.GroupVersionKind{Kind: kind},
			Scope: apidiscoveryv2.ScopeNamespace, Verbs: []string{"create", "delete", "get", "list", "patch", "update", "watch"},
		})
	}
	for _, r := range catalog.BuiltIn() {
		list(r.GroupVersionResource, r.Kind)
	}
	for _, crd := range resolver.CRDs.All() {
		for _, version := range crd.Spec.Versions {
			if version.Served {
				list(schema.ParseGroupResource(crd.Name).WithVersion(version.Name), crd.Spec.Names.Kind)
			}
		}
	}
	for _, service := range resolver.Backends() {
		list(schema.GroupVersionResource{Group: service.Spec.Group, Version: service.Spec.Version, Resource: "things"}, "Thing")
	}
	groups := aggregated.NewResourceManager("apis")
	resolver.Catalog.Follow(aggregated.NewResourceManager("api"), groups)
	for gv, inVersion := range listed {
		groups.AddGroupVersion(gv.Group, apidiscoveryv2.APIVersionDiscovery{Version: gv.Version, Resources: inVersion})
	}
	return resolver
}

// CRD defines a kind in example.com, whose plural is its name in lower case and an s. It is stored in the first version.
func CRD(kind string, versions ...string) *apiextensionsv1.CustomResourceDefinition {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	crd.Spec.Group, crd.Spec.Names = "example.com", apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: strings.ToLower(kind) + "s"}
	crd.Name = crd.Spec.Names.Plural + ".example.com"
	for i, version := range versions {
		crd.Spec.Versions = append(crd.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{Name: version, Served: true, Storage: i == 0})
	}
	return crd
}

// Backend serves v1 of a group, and declares those parent contexts.
func Backend(group, parentContexts string) *apiregistrationv1.APIService {
	return &apiregistrationv1.APIService{
		ObjectMeta: metav1.ObjectMeta{Name: "v1." + group, Annotations: map[string]string{v1alpha1.ParentContextsAnnotation: parentContexts}},
		Spec:       apiregistrationv1.APIServiceSpec{Group: group, Version: "v1", Service: &apiregistrationv1.ServiceReference{}},
	}
}
