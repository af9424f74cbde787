package auth

import (
	"net/http"

	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/authenticator"

	"github.com/tenantplane/tenantplane/internal/datadir/pki"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	scopeTypeAnnotation = "platform.miloapis.com/scope.type"
	scopeNameAnnotation = "platform.miloapis.com/scope.name"
)

// TiedToURL names the tenant to the audit log, even for a 401, and in the user's
// extras, which also keeps upstream's impersonation cache apart by tenant.
func (a *Authorizer) TiedToURL(next authenticator.Request) authenticator.Request {
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		s := request.Scope(req.Context())
		if s.Type == scope.Platform {
			audit.AddAuditAnnotation(req.Context(), scopeTypeAnnotation, "global")
		} else {
			audit.AddAuditAnnotations(req.Context(), scopeTypeAnnotation, string(s.Type), scopeNameAnnotation, s.Name)
		}
		organization := a.directory.OrganizationIn(s)
		if organization != "" {
			audit.AddAuditAnnotation(req.Context(), scope.OrganizationExtra, organization)
		}
		response, ok, err := next.AuthenticateRequest(req)
		if !ok || err != nil {
			return response, ok, err
		}
		if !a.MayComeTo(req.Context(), s, response.User) {
			return nil, false, nil // An error would be logged for every request.
		}
		if response.User.GetName() == pki.AdminUser && !tenants.IsMaster(response.User) {
			return nil, false, nil
		}
		return &authenticator.Response{Audiences: response.Audiences, User: InTenant(response.User, s, organization)}, true, nil
	})
}
