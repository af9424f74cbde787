package auth

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// MachinesGroup is for those who sign in and are no person, such as CI jobs. They cannot sign up.
	MachinesGroup = "tenantplane:machines"
	// DeleteOwnVerb, on projects, lets its holder delete those that they have created.
	DeleteOwnVerb = "delete-own"
)

// whyAnyCustomerMay takes a request that no binding allows as it stands. It is empty if there is no reason.
func (a *Authorizer) whyAnyCustomerMay(ctx context.Context, in scope.Scope, asked authorizer.Attributes) string {
	resource := schema.GroupResource{Group: asked.GetAPIGroup(), Resource: asked.GetResource()}
	switch {
	case asked.GetSubresource() != "", a.Guests.IsOnlyGuest(ctx, asked.GetUser()):
		return ""
	case in.Type == scope.Platform && resource == kinds.Organizations && asked.GetVerb() == "create" && a.MaySignUp(asked.GetUser()):
		return "every person may sign up"
	case in.Type == scope.Platform && a.isOwnOrganization(ctx, asked):
		return "it is the caller's own organization"
	case in.Type == scope.Organization && resource == kinds.Projects && asked.GetVerb() == "delete" && a.mayDeleteAsCreator(ctx, in, asked):
		return "the caller created it"
	default:
		return ""
	}
}

// MaySignUp leaves out whatever Kubernetes names itself. One customer can make any number of service accounts.
func (a *Authorizer) MaySignUp(u user.Info) bool {
	return a.SignUpIsOpen && !IsAnonymous(u) && !strings.HasPrefix(u.GetName(), "system:") && !slices.Contains(u.GetGroups(), MachinesGroup)
}

func (a *Authorizer) mayDeleteAsCreator(ctx context.Context, organization scope.Scope, asked authorizer.Attributes) bool {
	question := authorizer.AttributesRecord{
		User: asked.GetUser(), Verb: DeleteOwnVerb, ResourceRequest: true,
		APIGroup: asked.GetAPIGroup(), APIVersion: asked.GetAPIVersion(), Resource: asked.GetResource(), Name: asked.GetName(),
	}
	if decision, _, _ := a.askBindings(ctx, organization, question); decision != authorizer.DecisionAllow || scope.ForProject(asked.GetName()).Validate() != nil {
		return false
	}
	project, err := a.directory.Lookup(ctx, scope.ForProject(asked.GetName()))
	return err == nil && project.Organization == organization.Name && project.Annotations[tenants.CreatorAnnotation] == asked.GetUser().GetName()
}

// Only the platform serves Organizations, but an organization's own grants may allow some requests for its own.

// isForOrganization is true of those requests. A list or a watch has a name if it selects on one.
func isForOrganization(in scope.Scope, asked authorizer.Attributes) bool {
	return schema.GroupResource{Group: asked.GetAPIGroup(), Resource: asked.GetResource()} == kinds.Organizations && asked.GetSubresource() == "" &&
		in == scope.ForOrganization(asked.GetName()) && in.Validate() == nil && slices.Contains([]string{"get", "list", "watch", "update", "patch", "delete"}, asked.GetVerb())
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
