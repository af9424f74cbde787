package guard

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Truth makes the answers of authorization agree with what a request would really get.
type Truth struct {
	Authorizer  *auth.Authorizer
	Catalog     *catalog.Catalog
	IsBackend   func(schema.GroupVersion) bool
	Suspensions *customers.Suspensions
	// HasGrant reports whether the caller has any grant in the project, and so may know its own kinds.
	HasGrant func(context.Context) bool
	// IsStranger reports whether the caller may not even know that the tenant exists.
	IsStranger func(context.Context) bool
	// CheckDelete refuses a deletion in a project whose suspension keeps its data.
	CheckDelete func(context.Context, user.Info, schema.GroupResource) error
	// Enforced is nil unless policy is enforced.
	Enforced ViewOf
}

var errNoSuchKind = apistatus.Errorf(http.StatusNotFound, "the server could not find the requested resource")

// ForRequests is for the handler chain. Where a 403 would mislead, it has something else sent. The decision stays
// what it was, so the audit log is true. A stranger gets a bare 403, which says nothing of the tenant.
func (t Truth) ForRequests() authorizer.Authorizer {
	return authorizer.AuthorizerFunc(func(ctx context.Context, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
		if auth.IsImpersonation(attrs.GetVerb()) || auth.IsAnonymous(attrs.GetUser()) {
			return t.Authorizer.Authorize(ctx, attrs)
		}
		_, better := request.FindTenant(ctx)
		decision, reason, err := t.Authorizer.Authorize(ctx, attrs)
		if decision == authorizer.DecisionAllow {
			return decision, reason, err
		}
		if better == nil && attrs.IsResourceRequest() && t.isMissing(ctx, resourceOf(attrs)) {
			better = errNoSuchKind
		}
		switch {
		case (better != nil || reason != "") && t.IsStranger(ctx):
			return decision, "", err
		case better != nil:
			request.From(ctx).Refusal = better
			return decision, reason, nil
		default:
			return decision, reason, err
		}
	})
}

// isMissing is true for a kind that the server lacks, whose 404 clients expect and pass over. A 403 for a hidden kind would show that it exists.
func (t Truth) isMissing(ctx context.Context, resource schema.GroupVersionResource) bool {
	return !t.exists(ctx, resource) || kinds.IsExtension(resource.GroupResource()) && !kinds.IsShipped(resource.GroupResource()) && t.hides(ctx, resource)
}

func resourceOf(attrs authorizer.Attributes) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: attrs.GetAPIGroup(), Version: attrs.GetAPIVersion(), Resource: attrs.GetResource()}
}

// exists takes a backend's word, since it may serve what it does not list.
func (t Truth) exists(ctx context.Context, resource schema.GroupVersionResource) bool {
	if own := projectapis.Pinned(ctx); own.Owns(resource.Group) {
		return own.Kind(resource.GroupResource()) != nil && t.HasGrant(ctx)
	}
	return t.IsBackend(resource.GroupVersion()) ||
		slices.ContainsFunc(t.Catalog.Current().Resources, func(r catalog.Resource) bool { return r.GroupResource() == resource.GroupResource() })
}

func (t Truth) hides(ctx context.Context, resource schema.GroupVersionResource) bool {
	s := request.Scope(ctx)
	return t.Enforced != nil && s.Type != scope.Platform && isGoverned(ctx, resource.GroupResource()) && !t.Enforced(s).Shows(resource)
}

// Reaches reports whether policy lets the caller of ctx list a resource in a project. It says nothing of their grants there.
func (t Truth) Reaches(ctx context.Context, project scope.Scope, resource schema.GroupVersionResource) bool {
	if t.Enforced == nil || t.Enforced(project).Shows(resource) {
		return true
	}
	caller := request.Caller(ctx)
	return tenants.IsServer(caller) || mayReachHidden(ctx, t.Authorizer, authorizer.AttributesRecord{
		User: caller, Verb: "list", ResourceRequest: true, APIGroup: resource.Group, APIVersion: resource.Version, Resource: resource.Resource,
	})
}

// requestVerbs are those that a request can have. Any other, such as bind, is only a word in a role.
var requestVerbs = []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}

// ForReviews answers `kubectl auth can-i` with no where a later step would refuse what RBAC allows.
// Other reviews are left alone: webhooks and backends use those to ask about RBAC itself.
func (t Truth) ForReviews() authorizer.Authorizer {
	return authorizer.AuthorizerFunc(func(ctx context.Context, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
		info := request.Info(ctx)
		asked, isRecord := attrs.(authorizer.AttributesRecord)
		if info.Resource != kinds.SelfSubjectAccessReviews.Resource || !isRecord || !asked.ResourceRequest ||
			!slices.Contains(requestVerbs, asked.Verb) || asked.APIGroup == "*" || asked.Resource == "*" || asked.Resource == "" {
			return t.Authorizer.Authorize(ctx, attrs)
		}
		asked = t.resolve(ctx, asked)
		decision, reason, err := t.Authorizer.Authorize(ctx, asked)
		if decision == authorizer.DecisionAllow {
			if refusal := t.refusalOf(ctx, asked); refusal != nil {
				return authorizer.DecisionDeny, refusal.Error(), nil //nolint:nilerr // The refusal is the answer.
			}
		}
		return decision, reason, err
	})
}

// resolve finds the kind that was meant. kubectl sends a name that it cannot find in discovery as it was typed, with no group.
func (t Truth) resolve(ctx context.Context, asked authorizer.AttributesRecord) authorizer.AttributesRecord {
	typed := schema.GroupResource{Group: asked.APIGroup, Resource: asked.Resource}
	if asked.APIGroup == "" {
		typed = schema.ParseGroupResource(strings.ToLower(asked.Resource))
	}
	for _, r := range projectapis.Pinned(ctx).Over(t.Catalog.Current().Resources) {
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

func (t Truth) refusalOf(ctx context.Context, asked authorizer.AttributesRecord) error {
	s := request.Scope(ctx)
	resource := resourceOf(asked)
	if !t.exists(ctx, resource) || t.hides(ctx, resource) && !tenants.IsServer(asked.User) && !mayReachHidden(ctx, t.Authorizer, asked) {
		return errNoSuchKind
	}
	if s.Type == scope.Platform {
		return nil
	}
	if err := checkResource(ctx, &apirequest.RequestInfo{APIGroup: resource.Group, Resource: resource.Resource, Verb: asked.Verb, Namespace: asked.Namespace}); err != nil {
		return err
	}
	isCreate := asked.Verb == "create"
	if tenant := request.Tenant(ctx); isCreate && tenant != nil && tenant.Phase.IsDeleting() && asked.Subresource == "" && kinds.ClassOf(resource.GroupResource()) != kinds.Unstored {
		return fmt.Errorf("%s is being deleted, and takes no new objects", s)
	}
	if isCreate || asked.Verb == "update" || asked.Verb == "patch" {
		return t.Suspensions.CheckWrite(ctx, asked.User, resource.GroupResource(), asked.Name)
	}
	if asked.Verb == "delete" || asked.Verb == "deletecollection" {
		return t.CheckDelete(ctx, asked.User, resource.GroupResource())
	}
	return nil
}
