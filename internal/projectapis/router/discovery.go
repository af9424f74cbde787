package router

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apiextensionsapiserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	kubeversion "k8s.io/apimachinery/pkg/version"
	endpointsdiscovery "k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	genericfeatures "k8s.io/apiserver/pkg/features"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	clientdiscovery "k8s.io/client-go/discovery"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/kube/inprocess"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/request"
)

// serveDiscovery adds the project's groups to what the rest of the chain would answer. That part is shared between projects, and this is not.
func (r *Router) serveDiscovery(w http.ResponseWriter, req *http.Request, apis *projectapis.APIs, next request.Next) error {
	path := apipath.Parse(req.URL.Path)
	described := apipath.Parse(path.Described)
	switch {
	case req.Method != http.MethodGet && req.Method != http.MethodHead:
		return next(w, req)
	case path.Kind == apipath.Root && !path.Core:
		return serveRoot(w, req, apis, next)
	case path.Kind == apipath.OpenAPIV2:
		return r.serveV2(w, req, apis, next)
	case path.Kind == apipath.OpenAPIV3Index:
		return serveV3Index(w, req, apis, next)
	case apis.Owns(described.Group):
		return r.serveV3(w, req, apis, described)
	case apis.Owns(path.Group):
		return serveGroup(w, req, apis, path)
	default:
		return next(w, req)
	}
}

var aggregatedCodecs = sync.OnceValue(func() serializer.CodecFactory {
	scheme := runtime.NewScheme()
	utilruntime.Must(apidiscoveryv2.AddToScheme(scheme))
	if utilfeature.DefaultFeatureGate.Enabled(genericfeatures.CBORServingAndStorage) {
		return serializer.NewCodecFactory(scheme, serializer.WithSerializer(cbor.NewSerializerInfo))
	}
	return serializer.NewCodecFactory(scheme)
})

// fetch returns the body of the document that the project would get without kinds of its own.
func fetch(req *http.Request, next http.Handler, accept string) ([]byte, error) {
	response := inprocess.Get(req.Context(), next, req.URL.Path, accept, "")
	if response.Code != http.StatusOK {
		return nil, apistatus.Errorf(response.Code, "cannot read the platform's part of %s", req.URL.Path)
	}
	return response.Body, nil
}

func fetchInto[T any](req *http.Request, next http.Handler, accept string, document *T) error {
	body, err := fetch(req, next, accept)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, document)
}

func serveRoot(w http.ResponseWriter, req *http.Request, apis *projectapis.APIs, next http.Handler) error {
	mediaType, _ := negotiation.NegotiateMediaTypeOptions(req.Header.Get("Accept"), aggregatedCodecs().SupportedMediaTypes(), aggregated.DiscoveryEndpointRestrictions)
	own := groupsOf(apis)
	if !aggregated.IsAggregatedDiscoveryGVK(mediaType.Convert) {
		var list metav1.APIGroupList
		if err := fetchInto(req, next, runtime.ContentTypeJSON, &list); err != nil {
			return err
		}
		ownList, _, _ := clientdiscovery.SplitGroupsAndResources(own)
		list.Groups = append(slices.DeleteFunc(list.Groups, func(group metav1.APIGroup) bool { return apis.Owns(group.Name) }), ownList.Groups...)
		writeLegacy(w, req, &list)
		return nil
	}
	var list apidiscoveryv2.APIGroupDiscoveryList
	if err := fetchInto(req, next, clientdiscovery.AcceptV2, &list); err != nil {
		return err
	}
	list.Items = append(slices.DeleteFunc(list.Items, func(group apidiscoveryv2.APIGroupDiscovery) bool { return apis.Owns(group.Name) }), own.Items...)
	encoded, err := list.Marshal()
	if err == nil {
		aggregated.ServeHTTPWithETag(&list, fmt.Sprintf("%X", sha256.Sum256(encoded)), apidiscoveryv2.SchemeGroupVersion, aggregatedCodecs(), w, req)
	}
	return err
}

func serveGroup(w http.ResponseWriter, req *http.Request, apis *projectapis.APIs, path apipath.Path) error {
	groups, versions, _ := clientdiscovery.SplitGroupsAndResources(groupsOf(apis))
	group := slices.IndexFunc(groups.Groups, func(group metav1.APIGroup) bool { return group.Name == path.Group })
	switch resources := versions[path.GroupVersion()]; {
	case path.Kind == apipath.Group && group >= 0:
		writeLegacy(w, req, &groups.Groups[group])
	case resources != nil:
		for i, r := range resources.APIResources {
			if kind := apis.Kind(schema.GroupResource{Group: path.Group, Resource: r.Name}); kind != nil {
				resources.APIResources[i].StorageVersionHash = endpointsdiscovery.StorageVersionHash(path.Group, kind.AsStored().Version, r.Kind)
			}
			if r.Group == path.Group {
				resources.APIResources[i].Group, resources.APIResources[i].Version = "", "" // They are named only where they differ from the list's.
			}
		}
		writeLegacy(w, req, resources)
	default:
		return errNotFound
	}
	return nil
}

func writeLegacy(w http.ResponseWriter, req *http.Request, document runtime.Object) {
	responsewriters.WriteObjectNegotiated(apiextensionsapiserver.Codecs, negotiation.DefaultEndpointRestrictions, schema.GroupVersion{}, w, req, http.StatusOK, document, false)
}

// servedVersions returns the kinds in each group version that has any.
func servedVersions(apis *projectapis.APIs) map[schema.GroupVersion][]*projectapis.Kind {
	served := map[schema.GroupVersion][]*projectapis.Kind{}
	for _, kind := range apis.Established() {
		for _, version := range kind.Versions {
			if gv := kind.Resource.WithVersion(version.Name).GroupVersion(); version.IsServed {
				served[gv] = append(served[gv], kind)
			}
		}
	}
	return served
}

// groupsOf orders groups by name, and their versions as Kubernetes prefers them.
func groupsOf(apis *projectapis.APIs) (list apidiscoveryv2.APIGroupDiscoveryList) {
	served := servedVersions(apis)
	for _, gv := range slices.SortedFunc(maps.Keys(served), func(a, b schema.GroupVersion) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), kubeversion.CompareKubeAwareVersionStrings(b.Version, a.Version))
	}) {
		if len(list.Items) == 0 || list.Items[len(list.Items)-1].Name != gv.Group {
			list.Items = append(list.Items, apidiscoveryv2.APIGroupDiscovery{ObjectMeta: metav1.ObjectMeta{Name: gv.Group}})
		}
		version := apidiscoveryv2.APIVersionDiscovery{Version: gv.Version, Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent}
		for _, kind := range served[gv] {
			version.Resources = append(version.Resources, describe(kind, gv))
		}
		group := &list.Items[len(list.Items)-1]
		group.Versions = append(group.Versions, version)
	}
	return list
}

func describe(kind *projectapis.Kind, gv schema.GroupVersion) apidiscoveryv2.APIResourceDiscovery {
	names, response := kind.Accepted, &metav1.GroupVersionKind{Group: gv.Group, Version: gv.Version, Kind: kind.Accepted.Kind}
	resource := apidiscoveryv2.APIResourceDiscovery{
		Resource: names.Plural, SingularResource: names.Singular, ShortNames: names.ShortNames, Categories: names.Categories,
		ResponseKind: response, Scope: apidiscoveryv2.ScopeCluster, Verbs: kind.Verbs(),
	}
	if kind.IsNamespaced {
		resource.Scope = apidiscoveryv2.ScopeNamespace
	}
	addSubresource := func(name string, response *metav1.GroupVersionKind) {
		resource.Subresources = append(resource.Subresources,
			apidiscoveryv2.APISubresourceDiscovery{Subresource: name, ResponseKind: response, Verbs: []string{"get", "patch", "update"}})
	}
	version := kind.Versions[slices.IndexFunc(kind.Versions, func(v projectapis.Version) bool { return v.Name == gv.Version })]
	if version.HasStatus {
		addSubresource("status", response)
	}
	if version.HasScale {
		addSubresource("scale", &metav1.GroupVersionKind{Group: "autoscaling", Version: "v1", Kind: "Scale"})
	}
	return resource
}
