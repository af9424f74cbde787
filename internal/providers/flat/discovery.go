package flat

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	clientdiscovery "k8s.io/client-go/discovery"
	rbacv1helpers "k8s.io/kubernetes/pkg/apis/rbac/v1"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/providers"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/server/filters"
)

// has reports whether a provider's flat cluster has one of the server's resources.
func (c *Cluster) has(rules []tenantplane.ProviderRule, listed schema.GroupVersionResource) bool {
	isForIt := func(rule tenantplane.ProviderRule) bool {
		return rbacv1helpers.APIGroupMatches(new(rule.PolicyRule()), listed.Group) && slices.ContainsFunc(rule.Resources, func(named string) bool {
			resource, _, _ := strings.Cut(named, "/")
			return resource == listed.Resource || resource == rbacv1.ResourceAll
		})
	}
	return (kinds.IsSelfReview(listed.GroupResource()) || slices.ContainsFunc(rules, isForIt)) && isServed(c.Resolver.AtPlatform(listed))
}

// OpenAPI narrows a flat cluster's OpenAPI to its kinds, and leaves every other request to its source.
type OpenAPI struct {
	filters.DiscoverySource

	Cluster *Cluster
	// Everything returns a view that hides nothing.
	Everything func() discovery.View
}

// View is part of filters.DiscoverySource.
func (o OpenAPI) View(ctx context.Context) discovery.View {
	v := visitOf(ctx)
	if v == nil {
		return o.DiscoverySource.View(ctx)
	}
	var shown []schema.GroupResource
	rules := providers.RulesAtHome(v.provider.Provider)
	for _, listed := range o.Cluster.Resolver.Catalog.Current().Resources {
		if o.Cluster.has(rules, listed.GroupVersionResource) {
			shown = append(shown, listed.GroupResource())
		}
	}
	return o.Everything().Only(shown)
}

// groupsOf returns a provider's discovery, in the server's order, with its empty kinds added.
func (c *Cluster) groupsOf(p *provider) (groups []apidiscoveryv2.APIGroupDiscovery) {
	rules := providers.RulesAtHome(p.Provider)
	for _, group := range c.Resolver.Catalog.Current().Groups {
		for _, version := range group.Versions {
			for _, resource := range version.Resources {
				name := schema.GroupVersionResource{Group: group.Name, Version: version.Version, Resource: resource.Resource}
				if c.has(rules, name) {
					groups = withResource(groups, name.GroupVersion(), withFlatVerbs(name.GroupResource(), resource))
				}
			}
		}
	}
	for _, empty := range p.Spec.EmptyKinds {
		if name := nameOf(empty); !c.Resolver.AtPlatform(name).Exists {
			groups = withResource(groups, name.GroupVersion(), discoveryOf(empty))
		}
	}
	return groups
}

func withFlatVerbs(name schema.GroupResource, resource apidiscoveryv2.APIResourceDiscovery) apidiscoveryv2.APIResourceDiscovery {
	switch name {
	case kinds.Namespaces:
		resource.Verbs = verbsOfNamespaces
	case kinds.CRDs:
		resource.Verbs, resource.Subresources = verbsToRead, nil
	}
	return resource
}

func withResource(groups []apidiscoveryv2.APIGroupDiscovery, in schema.GroupVersion, resource apidiscoveryv2.APIResourceDiscovery) []apidiscoveryv2.APIGroupDiscovery {
	g := slices.IndexFunc(groups, func(group apidiscoveryv2.APIGroupDiscovery) bool { return group.Name == in.Group })
	if g < 0 {
		g, groups = len(groups), append(groups, apidiscoveryv2.APIGroupDiscovery{ObjectMeta: metav1.ObjectMeta{Name: in.Group}})
	}
	versions := groups[g].Versions
	v := slices.IndexFunc(versions, func(version apidiscoveryv2.APIVersionDiscovery) bool { return version.Version == in.Version })
	if v < 0 {
		v, versions = len(versions), append(versions, apidiscoveryv2.APIVersionDiscovery{Version: in.Version, Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent})
	}
	versions[v].Resources = append(versions[v].Resources, resource)
	groups[g].Versions = versions
	return groups
}

// ServeDiscovery is the step for that. The server's own filter can only take kinds away.
func (c *Cluster) ServeDiscovery(w http.ResponseWriter, req *http.Request, next request.Next) error {
	asked := apipath.Parse(req.URL.Path)
	if asked.Kind != apipath.Root && asked.Kind != apipath.Group && asked.Kind != apipath.GroupVersion {
		return next(w, req)
	}
	all := apidiscoveryv2.APIGroupDiscoveryList{TypeMeta: metav1.TypeMeta{APIVersion: apidiscoveryv2.SchemeGroupVersion.String(), Kind: "APIGroupDiscoveryList"}}
	all.Items = slices.DeleteFunc(c.groupsOf(visitOf(req.Context()).provider), func(group apidiscoveryv2.APIGroupDiscovery) bool {
		return (group.Name == "") != asked.Core
	})
	w.Header().Set("Vary", "Accept")
	if asked.Kind == apipath.Root && strings.Contains(req.Header.Get("Accept"), clientdiscovery.AcceptV2) {
		w.Header().Set("Content-Type", clientdiscovery.AcceptV2)
		_ = json.NewEncoder(w).Encode(all) // The client has gone; there is nobody to tell.
		return nil
	}
	document := legacyDocument(all, asked)
	if document == nil {
		return apistatus.Errorf(http.StatusNotFound, "the server could not find the requested resource")
	}
	responsewriters.WriteObjectNegotiated(builtIn, negotiation.DefaultEndpointRestrictions, corev1.SchemeGroupVersion, w, req, http.StatusOK, document, false)
	return nil
}

// legacyDocument returns nil if there is none at a path.
func legacyDocument(all apidiscoveryv2.APIGroupDiscoveryList, asked apipath.Path) runtime.Object {
	groups, resources, _ := clientdiscovery.SplitGroupsAndResources(all)
	group := slices.IndexFunc(groups.Groups, func(group metav1.APIGroup) bool { return group.Name == asked.Group })
	switch {
	case asked.Kind == apipath.Root && asked.Core:
		return &metav1.APIVersions{Versions: []string{"v1"}, ServerAddressByClientCIDRs: []metav1.ServerAddressByClientCIDR{}}
	case asked.Kind == apipath.Root:
		return groups
	case asked.Kind == apipath.Group && group >= 0:
		return &groups.Groups[group]
	case resources[asked.GroupVersion()] != nil:
		return resources[asked.GroupVersion()]
	default:
		return nil
	}
}
