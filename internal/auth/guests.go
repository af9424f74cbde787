package auth

import (
	"context"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Guests are callers whom a project lets in by something other than a binding, as it does a provider.
type Guests interface {
	// AccountOf returns who pays for a user's requests as a guest. It is nil for a user who can be nobody's.
	AccountOf(context.Context, user.Info) *tenants.Tenant
	// IsGuestOf reports whether a project has let a user in, for anything.
	IsGuestOf(context.Context, scope.Scope, user.Info) bool
	// IsOnlyGuest reports whether a user's request has come by a way on which none of their bindings count.
	IsOnlyGuest(context.Context, user.Info) bool
	// Admit returns no pass if it has no opinion. isReview is true unless the pass will confine a request.
	Admit(ctx context.Context, in scope.Scope, asked authorizer.Attributes, isReview bool) (_ request.Pass, reason string)
	// Uses returns every rule that a user may come to have as a guest. Their client looks those kinds up at the platform.
	Uses(context.Context, user.Info) []rbacv1.PolicyRule
	// RulesFor leaves out the rules that hold for only some objects, and reports whether there are any.
	RulesFor(context.Context, scope.Scope, user.Info) (rules []rbacv1.PolicyRule, isIncomplete bool)
}

// noGuests is an Authorizer's until it is given others.
type noGuests struct{}

func (noGuests) AccountOf(context.Context, user.Info) *tenants.Tenant   { return nil }
func (noGuests) IsGuestOf(context.Context, scope.Scope, user.Info) bool { return false }
func (noGuests) IsOnlyGuest(context.Context, user.Info) bool            { return false }
func (noGuests) Uses(context.Context, user.Info) []rbacv1.PolicyRule    { return nil }

func (noGuests) Admit(context.Context, scope.Scope, authorizer.Attributes, bool) (request.Pass, string) {
	return nil, ""
}

func (noGuests) RulesFor(context.Context, scope.Scope, user.Info) ([]rbacv1.PolicyRule, bool) {
	return nil, false
}

// IsAway reports whether a project's service account is outside its project. There it is a guest, or else a binding in its organization names it.
func IsAway(u user.Info, in scope.Scope) bool {
	home, isAccount := HomeProject(u)
	return isAccount && home != in
}

// MayComeTo reports whether a user may sign in at a scope's URL.
func (a *Authorizer) MayComeTo(ctx context.Context, in scope.Scope, u user.Info) bool {
	switch {
	case !IsAway(u, in):
		return true
	case (in.Type == scope.Platform || in.Type == scope.Project) && a.Guests.AccountOf(ctx, u) != nil:
		return true
	case !tenants.HasObject(in) || a.NamesAccount == nil:
		return false
	}
	// One that its organization has bound may try any tenant, since this replica may not yet know a project that it has just made.
	home, _ := HomeProject(u)
	return a.NamesAccount(ctx, in, u) || a.NamesAccount(ctx, scope.ForOrganization(a.directory.OrganizationIn(home)), u)
}

// IsOpenToAll is true of discovery, and of what tells callers about themselves.
func IsOpenToAll(asked authorizer.Attributes) bool {
	if !asked.IsResourceRequest() {
		path := apipath.Parse(asked.GetPath())
		return asked.GetVerb() == "get" && (path.IsPublic() || path.IsDiscovery())
	}
	resource := schema.GroupResource{Group: asked.GetAPIGroup(), Resource: asked.GetResource()}
	return asked.GetVerb() == "create" && kinds.IsSelfReview(resource) && !kinds.IsOwnAffair(resource)
}
