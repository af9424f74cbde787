// Package guard confines each request to what its context serves. It does not rely on
// authorization for that, so no grant can open a platform-wide kind to a tenant's URL.
package guard

import (
	"context"
	"fmt"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// What the audit log is told of a Decision.
const (
	hiddenAnnotation = "discovery.miloapis.com/hidden"
	reasonAnnotation = "tenantplane.io/not-served"
)

// Guard needs all of its fields but IsKeptFrom and ViewOf, which is nil while the discovery filter is off.
type Guard struct {
	Authorizer *auth.Authorizer
	// ViewOf returns what a tenant is shown now. What it hides is refused only if IsEnforced.
	ViewOf     func(scope.Scope) discovery.View
	IsEnforced bool
	// IsKeptFrom reports whether one of the platform's groups is for other tenants than the request's, whatever policy says.
	IsKeptFrom func(ctx context.Context, group string) bool
	// IsStranger reports whether the caller may not even know that the tenant exists, and HasGrant whether they may know its kinds.
	IsStranger, HasGrant func(context.Context) bool
	// CheckWrite and CheckDelete refuse what a suspension forbids.
	CheckWrite  func(ctx context.Context, caller user.Info, resource schema.GroupResource, name string) error
	CheckDelete func(ctx context.Context, caller user.Info, resource schema.GroupResource) error
}

// Serve is the step that carries out Check's decision, and leaves the resource in the request's state.
func (g *Guard) Serve(w http.ResponseWriter, req *http.Request, next request.Next) error {
	ctx := req.Context()
	state, decision := request.From(ctx), g.Check(ctx, request.Attributes(ctx))
	g.report(ctx, decision)
	if decision.Refusal != nil {
		return decision.Refusal
	}
	state.Resource = decision.Resource

	// Impersonation may have replaced the user, and with it the extras that name the tenant.
	organization := ""
	if tenant := request.Tenant(ctx); tenant != nil {
		organization = tenant.Organization
	}
	req = req.WithContext(apirequest.WithUser(ctx, auth.InTenant(request.Caller(ctx), state.Scope, organization)))
	if state.Scope.Type != scope.Platform && req.URL.RawQuery != "" && apipath.Parse(req.URL.Path).Kind == apipath.OpenAPIV3 {
		// Upstream answers a stale hash with a redirect, which would lead out of the prefix.
		location := *req.URL
		location.RawQuery, req.URL = "", &location
	}
	return next(w, req)
}

func (g *Guard) report(ctx context.Context, decision Decision) {
	if decision.Refusal != nil {
		audit.AddAuditAnnotation(ctx, reasonAnnotation, string(decision.Reason))
	}
	// A wildcard also hides names that a client makes up, and those must not become series.
	if r := decision.Resource; decision.IsHidden && r.IsListed && decision.Reason != NotInContext {
		in := request.Scope(ctx).Type
		metrics.HiddenRequests.WithLabelValues(r.Group, r.Resource, string(in)).Inc()
		audit.AddAuditAnnotation(ctx, hiddenAnnotation, "true")
		if !g.IsEnforced {
			warning.AddWarning(ctx, "", fmt.Sprintf("%s is hidden from the %s context by discovery policy, and may stop being served here", r.GroupResource(), in))
		}
	}
}
