package guard

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// These make the answers of authorization agree with Check.

// ForRequests is for the handler chain. Where a 403 would mislead, the client is sent something else. The decision stays
// what it was, so the audit log is true. A stranger gets a bare 403, which says nothing of the tenant.
func (g *Guard) ForRequests(ctx context.Context, asked authorizer.Attributes) (authorizer.Decision, string, error) {
	if auth.IsImpersonation(asked.GetVerb()) || auth.IsAnonymous(asked.GetUser()) {
		return g.Authorizer.Authorize(ctx, asked)
	}
	_, better := request.FindTenant(ctx)
	decision, reason, err := g.Authorizer.AuthorizeRequest(ctx, asked)
	if decision == authorizer.DecisionAllow {
		return decision, reason, err
	}
	if better == nil && asked.IsResourceRequest() {
		// Clients expect 404 for a kind that the server lacks, and pass over it. A 403 for a hidden kind would show that it exists.
		checked := g.Check(ctx, asked)
		resource := checked.Resource.GroupResource()
		if !g.exists(ctx, checked.Resource) || checked.Reason == NotOffered ||
			checked.IsHidden && g.IsEnforced && kinds.IsExtension(resource) && !kinds.IsShipped(resource) {
			better = errNoSuchKind
		}
	}
	switch {
	case (better != nil || reason != "") && g.IsStranger(ctx):
		return decision, "", err
	case better != nil:
		request.From(ctx).Refusal = better
		return decision, reason, nil //nolint:nilerr // The client is sent the refusal.
	default:
		return decision, reason, err
	}
}

// exists is false for what the caller may not know of.
func (g *Guard) exists(ctx context.Context, r resources.Resource) bool {
	return r.Exists && (!r.IsPrivate() || g.HasGrant(ctx))
}

// requestVerbs are those that a request can have. Any other, such as bind, is only a word in a role.
var requestVerbs = []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}

// ForReviews answers `kubectl auth can-i` with no where a later step would refuse what RBAC allows.
// Other reviews are left alone: webhooks and backends use those to ask about RBAC itself.
func (g *Guard) ForReviews(ctx context.Context, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
	asked, isRecord := attrs.(authorizer.AttributesRecord)
	if request.Info(ctx).Resource != kinds.SelfSubjectAccessReviews.Resource || !isRecord || !asked.ResourceRequest ||
		!slices.Contains(requestVerbs, asked.Verb) || asked.APIGroup == "*" || asked.Resource == "*" || asked.Resource == "" {
		return g.Authorizer.Authorize(ctx, attrs)
	}
	asked = asMeant(request.Resources(ctx), asked)
	decision, reason, err := g.Authorizer.Authorize(ctx, asked)
	if decision == authorizer.DecisionAllow {
		if refusal := g.refusalOf(ctx, asked); refusal != nil {
			return authorizer.DecisionDeny, refusal.Error(), nil //nolint:nilerr // The refusal is the answer.
		}
	}
	return decision, reason, err
}

// asMeant is needed because kubectl sends a name that it cannot find in discovery as it was typed, with no group.
func asMeant(in resources.Set, asked authorizer.AttributesRecord) authorizer.AttributesRecord {
	typed := schema.GroupResource{Group: asked.APIGroup, Resource: asked.Resource}
	if asked.APIGroup == "" {
		typed = schema.ParseGroupResource(strings.ToLower(asked.Resource))
	}
	for _, r := range in.Listed() {
		isNamed := typed.Resource == r.Resource || asked.APIGroup == "" && (typed.Resource == r.Singular || slices.Contains(r.ShortNames, typed.Resource))
		if !isNamed || typed.Group != "" && typed.Group != r.Group || asked.APIVersion != "" && asked.APIVersion != "*" && asked.APIVersion != r.Version {
			continue
		}
		asked.APIGroup, asked.Resource = r.Group, r.Resource
		if !r.Namespaced && r.GroupResource() != kinds.Namespaces {
			asked.Namespace = "" // kubectl sends one, and no RoleBinding could allow the real request.
		}
		break
	}
	return asked
}

func (g *Guard) refusalOf(ctx context.Context, asked authorizer.AttributesRecord) error {
	checked := g.Check(ctx, asked)
	switch resource := checked.Resource.GroupResource(); {
	case checked.Reason != NoTenant && !g.exists(ctx, checked.Resource):
		return errNoSuchKind
	case checked.Refusal != nil, asked.IsReadOnly():
		return checked.Refusal
	case asked.Verb == "delete", asked.Verb == "deletecollection":
		return g.CheckDelete(ctx, asked.User, resource)
	case asked.Verb == "create" && asked.Subresource == "" && kinds.ClassOf(resource) != kinds.Unstored:
		return cmp.Or(request.Tenant(ctx).CheckTakesObjects(), g.CheckWrite(ctx, asked.User, resource, asked.Name))
	default:
		return g.CheckWrite(ctx, asked.User, resource, asked.Name)
	}
}
