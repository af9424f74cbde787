// Package guard confines each request to what its context serves. It does not rely on
// authorization for that, so no grant can open a platform-wide kind to a tenant's URL.
package guard

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// WithGuard refuses what the context does not serve. It must sit just inside
// authorization, where impersonation has had its chance to replace the user.
func WithGuard(next http.Handler, isBackend func(schema.GroupVersion) bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		s := request.Scope(ctx)
		caller := request.Caller(ctx)
		if s.Type != scope.Platform {
			if err := check(req, s, isBackend); err != nil {
				apistatus.Write(w, err)
				return
			}
		}
		organization := ""
		if !auth.IsAnonymous(caller) {
			if tenant := request.Tenant(ctx); tenant != nil {
				organization = tenant.Organization
			}
		}
		req = req.WithContext(apirequest.WithUser(ctx, auth.InTenant(caller, s, organization)))
		if s.Type != scope.Platform && req.URL.RawQuery != "" && apipath.Parse(req.URL.Path).Kind == apipath.OpenAPIV3 {
			// Upstream answers a stale hash with a redirect, which would lead out of the prefix.
			location := *req.URL
			location.RawQuery, req.URL = "", &location
		}
		next.ServeHTTP(w, req)
	})
}

func check(req *http.Request, s scope.Scope, isBackend func(schema.GroupVersion) bool) error {
	path := apipath.Parse(req.URL.Path)
	if caller := request.Caller(req.Context()); auth.IsAnonymous(caller) && path.IsPublic() {
		return nil
	}
	if _, err := request.FindTenant(req.Context()); err != nil {
		return err
	}
	if s.IsAllProjects() && isBackend(path.GroupVersion()) {
		return apistatus.Errorf(http.StatusNotFound, "backends are not served for all projects at once")
	}
	info := request.Info(req.Context())
	if info.IsResourceRequest {
		return checkResource(req.Context(), info)
	}
	if !path.IsPublic() && !path.IsDiscovery() {
		return apistatus.Errorf(http.StatusNotFound, "this path is not served in the context of %s", s)
	}
	return nil
}

func checkResource(ctx context.Context, info *apirequest.RequestInfo) error {
	resource := schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}
	in := projectapis.ContextOf(ctx, resource)
	s := in.Scope
	ownNamespace := tenants.Namespace(s.Name)
	switch {
	case !in.Serves(resource):
		return apistatus.Errorf(http.StatusNotFound, "%s are not served in the context of %s", resource, s)
	case !in.ServesVerb(resource, info.Verb):
		return apierrors.NewForbidden(resource, info.Name, fmt.Errorf("cannot %s them in the context of %s", info.Verb, s))
	case s.Type == scope.Organization && resource.Group == kinds.RBACGroup && info.Namespace != ownNamespace &&
		(info.Namespace != "" || !slices.Contains([]string{"list", "watch"}, info.Verb)):
		return apierrors.NewForbidden(resource, info.Name, fmt.Errorf("this context holds only the namespace %s", ownNamespace))
	}
	return nil
}
