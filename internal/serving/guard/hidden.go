package guard

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/warning"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const hiddenAnnotation = "discovery.miloapis.com/hidden"

// ViewOf returns what a tenant is shown now.
type ViewOf func(scope.Scope) discovery.View

// WithHiddenResources reports each request for a hidden resource, and refuses it if
// it is given an authorizer to enforce with. It must sit inside the guard.
func WithHiddenResources(next http.Handler, viewOf ViewOf, served *catalog.Catalog, enforce *auth.Authorizer) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		s := request.Scope(ctx)
		resource, governed := governedResource(req)
		if !governed || viewOf(s).Shows(resource) {
			next.ServeHTTP(w, req)
			return
		}
		// A wildcard also hides names that a client makes up, and those must not become series.
		if slices.ContainsFunc(served.Current().Resources, func(r catalog.Resource) bool { return r.GroupVersionResource == resource }) {
			metrics.HiddenRequests.WithLabelValues(resource.Group, resource.Resource, string(s.Type)).Inc()
			audit.AddAuditAnnotation(ctx, hiddenAnnotation, "true")
			if enforce == nil {
				warning.AddWarning(ctx, "", fmt.Sprintf("%s is hidden from the %s context by discovery policy, and may stop being served here",
					resource.GroupResource(), s.Type))
			}
		}
		if enforce != nil && !reachesHidden(ctx, enforce) {
			apistatus.Write(w, errNoSuchKind)
			return
		}
		next.ServeHTTP(w, req)
	})
}

// mayReachHidden lets the platform read and delete a hidden kind's objects, which would otherwise be stranded.
func mayReachHidden(ctx context.Context, grants *auth.Authorizer, asked authorizer.Attributes) bool {
	return slices.Contains([]string{"get", "list", "watch", "delete", "deletecollection"}, asked.GetVerb()) && grants.IsPlatformGranted(ctx, asked)
}

func reachesHidden(ctx context.Context, grants *auth.Authorizer) bool {
	asked, err := filters.GetAuthorizerAttributes(ctx)
	if err != nil {
		return false
	}
	resource := resourceOf(asked).GroupResource()
	return projectapis.ContextOf(ctx, resource).Serves(resource) && mayReachHidden(ctx, grants, asked)
}

// governedResource returns the resource of a request, unless policy has no say over
// the request. Hiding the exempt ones would stop tenants from managing their access, or
// the controllers from cleaning up.
func governedResource(req *http.Request) (schema.GroupVersionResource, bool) {
	s := request.Scope(req.Context())
	info := request.Info(req.Context())
	caller := request.Caller(req.Context())
	resource := schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}
	exempt := s.Type == scope.Platform || !info.IsResourceRequest || tenants.IsServer(caller) || !isGoverned(req.Context(), resource)
	return resource.WithVersion(info.APIVersion), !exempt
}

func isGoverned(ctx context.Context, resource schema.GroupResource) bool {
	return !kinds.IsSelfReview(resource) && resource.Group != kinds.RBACGroup && !projectapis.Pinned(ctx).Owns(resource.Group) &&
		!slices.Contains([]schema.GroupResource{kinds.CRDs, kinds.TokenReviews, kinds.Members, kinds.Usages, kinds.Suspensions}, resource)
}
