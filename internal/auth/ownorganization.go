package auth

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Only the platform serves Organizations, but an organization's own grants may allow some requests for its own.

// isForOrganization is true of those requests. A list or a watch has a name if it selects on one.
func isForOrganization(in scope.Scope, asked authorizer.Attributes) bool {
	return schema.GroupResource{Group: asked.GetAPIGroup(), Resource: asked.GetResource()} == kinds.Organizations && asked.GetSubresource() == "" &&
		in == scope.ForOrganization(asked.GetName()) && in.Validate() == nil && slices.Contains([]string{"get", "list", "watch", "delete"}, asked.GetVerb())
}

// isOwnOrganization takes a request at the platform that no platform grant allows.
func (a *Authorizer) isOwnOrganization(ctx context.Context, asked authorizer.Attributes) bool {
	own, u := scope.ForOrganization(asked.GetName()), asked.GetUser()
	if !isForOrganization(own, asked) || IsAnonymous(u) || IsAway(u, own) {
		return false
	}
	if decision, _, _ := a.configured.Authorize(scope.WithScope(ctx, own), scoped{Attributes: asked, user: a.asAsked(u, own)}); decision != authorizer.DecisionNoOpinion {
		return decision == authorizer.DecisionAllow
	}
	// The owners' bindings go before the Organization does, and `kubectl delete` waits to see it gone.
	var uid types.UID
	if organization := a.directory.Cached(own); organization != nil {
		if !organization.Phase.IsDeleting() {
			return false
		}
		uid = organization.UID
	}
	return asked.IsReadOnly() && a.WasOwner != nil && a.WasOwner(ctx, u, own.Name, uid)
}
