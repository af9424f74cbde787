// Package catalogtest gives unit tests a catalog with no server behind it.
package catalogtest

import (
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"

	"github.com/tenantplane/tenantplane/internal/resources/catalog"
)

// Serving returns a catalog of one version of one group.
func Serving(gv schema.GroupVersion, resources ...apidiscoveryv2.APIResourceDiscovery) *catalog.Catalog {
	served, groups := catalog.New(), aggregated.NewResourceManager("apis")
	served.Follow(aggregated.NewResourceManager("api"), groups)
	groups.AddGroupVersion(gv.Group, apidiscoveryv2.APIVersionDiscovery{Version: gv.Version, Resources: resources})
	return served
}

// Resource describes a kind, whose plural is its name in lower case and an s.
func Resource(kind string, in apidiscoveryv2.ResourceScope, verbs ...string) apidiscoveryv2.APIResourceDiscovery {
	return apidiscoveryv2.APIResourceDiscovery{
		Resource: strings.ToLower(kind) + "s", SingularResource: strings.ToLower(kind),
		ResponseKind: &metav1.GroupVersionKind{Kind: kind}, Scope: in, Verbs: verbs,
	}
}
