package guard

import (
	"fmt"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/tenantplane/tenantplane/internal/catalog"
	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const hiddenAnnotation = "discovery.miloapis.com/hidden"

// ViewOf returns what a tenant is shown now.
type ViewOf func(scope.Scope) discovery.View

// WithHiddenResources reports each request for a hidden resource, and refuses it if
// enforce is set. It must sit inside the guard.
func WithHiddenResources(next http.Handler, viewOf ViewOf, served *catalog.Catalog, enforce bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		s, _ := scope.From(ctx)
		resource, governed := governedResource(req)
		if !governed || viewOf(s).Shows(resource) {
			next.ServeHTTP(w, req)
			return
		}
		// A wildcard also hides names that a client makes up, and those must not become series.
		if slices.ContainsFunc(served.Current().Resources, func(r catalog.Resource) bool { return r.GroupVersionResource == resource }) {
			metrics.HiddenRequests.WithLabelValues(resource.Group, resource.Resource, string(s.Type)).Inc()
			audit.AddAuditAnnotation(ctx, hiddenAnnotation, "true")
			if !enforce {
				warning.AddWarning(ctx, "", fmt.Sprintf("%s is hidden from the %s context by discovery policy, and may stop being served here",
					resource.GroupResource(), s.Type))
			}
		}
		if enforce {
			apistatus.Write(w, apistatus.Errorf(http.StatusNotFound, "the server could not find the requested resource"))
			return
		}
		next.ServeHTTP(w, req)
	})
}

// governedResource returns the resource of a request, unless policy has no say over
// the request. Hiding the exempt ones would stop tenants from managing their access, or
// the controllers from cleaning up.
func governedResource(req *http.Request) (schema.GroupVersionResource, bool) {
	s, _ := scope.From(req.Context())
	info, _ := request.RequestInfoFrom(req.Context())
	caller, _ := request.UserFrom(req.Context())
	resource := schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}
	exempt := s.Type == scope.Platform || !info.IsResourceRequest || tenants.IsServer(caller) ||
		kinds.IsSelfReview(resource) || resource.Group == kinds.RBACGroup || resource == kinds.CRDs
	return resource.WithVersion(info.APIVersion), !exempt
}
