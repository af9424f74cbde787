package livepolicy

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/discovery"
)

// annotationLinger keeps a deleted CRD's or APIService's annotation in force until
// upstream has taken the API out of discovery, so that it is never shown in between.
const annotationLinger = 500 * time.Millisecond

func extensionsOf(crds clients.CRDInformer, apiServices clients.APIServiceInformer) map[schema.GroupVersionResource]discovery.Extension {
	extensions := map[schema.GroupVersionResource]discovery.Extension{}
	add := func(api schema.GroupVersionResource, object metav1.Object, remote bool) {
		extensions[api] = discovery.Extension{
			Group: api.Group, Version: api.Version, Resource: api.Resource,
			ParentContexts: object.GetAnnotations()[v1alpha1.ParentContextsAnnotation], Remote: remote,
		}
	}
	for _, crd := range crds.All() {
		add(schema.GroupVersionResource{Group: crd.Spec.Group, Resource: crd.Spec.Names.Plural}, crd, false)
	}
	for _, service := range apiServices.All() {
		add(schema.GroupVersionResource{Group: service.Spec.Group, Version: service.Spec.Version}, service, service.Spec.Service != nil)
	}
	return extensions
}

type seenExtension struct {
	discovery.Extension
	goneAt time.Time
}

// withLingering returns the extensions that say something, and those that went less than annotationLinger ago.
func withLingering(
	present map[schema.GroupVersionResource]discovery.Extension, lastSeen map[schema.GroupVersionResource]seenExtension,
) (extensions []discovery.Extension, lingering bool) {
	for api, extension := range present {
		lastSeen[api] = seenExtension{Extension: extension}
	}
	for api, seen := range lastSeen {
		if _, ok := present[api]; !ok {
			seen.goneAt = cmp.Or(seen.goneAt, time.Now())
			lastSeen[api] = seen
			if time.Since(seen.goneAt) >= annotationLinger {
				delete(lastSeen, api)
				continue
			}
			lingering = true
		}
		if seen.Remote || seen.ParentContexts != "" {
			extensions = append(extensions, seen.Extension)
		}
	}
	slices.SortFunc(extensions, func(a, b discovery.Extension) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Resource, b.Resource))
	})
	return extensions, lingering
}
