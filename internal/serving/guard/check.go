package guard

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Reason says why something is not served.
type Reason string

// The reasons.
const (
	NoTenant     Reason = "NoTenant"
	NotInContext Reason = "NotInContext"
	NotOffered   Reason = "NotOffered"
	Hidden       Reason = "Hidden"
)

// Decision says whether a context serves a request. It says nothing of the caller's grants.
type Decision struct {
	Resource resources.Resource
	// IsHidden is true if policy hides the resource, whether or not that refuses it.
	IsHidden bool
	// Reason and Refusal are empty if the request is served.
	Reason  Reason
	Refusal error
}

var errNoSuchKind = apistatus.Errorf(http.StatusNotFound, "the server could not find the requested resource")

// Check is the one place that decides what the context of a request serves.
// It lets a kind that nothing defines pass, since discovery may be a moment behind the handlers.
func (g *Guard) Check(ctx context.Context, asked authorizer.Attributes) Decision {
	if _, err := request.FindTenant(ctx); err != nil {
		return Decision{Reason: NoTenant, Refusal: err}
	}
	in := request.Resources(ctx)
	var d Decision
	if asked.IsResourceRequest() {
		d.Resource = in.Resolve(schema.GroupVersionResource{Group: asked.GetAPIGroup(), Version: asked.GetAPIVersion(), Resource: asked.GetResource()})
		if g.IsKeptFrom != nil && !d.Resource.IsPrivate() && g.IsKeptFrom(ctx, asked.GetAPIGroup()) {
			return Decision{Resource: d.Resource, Reason: NotOffered, Refusal: errNoSuchKind}
		}
		d.IsHidden = g.isGoverned(in.Scope, d.Resource, asked.GetUser()) && g.hides(ctx, d.Resource, asked.GetAPIVersion())
	}
	if refusal := checkContext(in, d.Resource, asked); refusal != nil {
		d.Reason, d.Refusal = NotInContext, refusal
	} else if d.IsHidden && g.IsEnforced && !g.mayReachHidden(ctx, asked) {
		d.Reason, d.Refusal = Hidden, errNoSuchKind
	}
	return d
}

// hides is about the resource in every version for a question that names none, and for a restore, which writes whichever version was stored.
func (g *Guard) hides(ctx context.Context, r resources.Resource, version string) bool {
	in := request.Resources(ctx)
	view := g.ViewOf(in.Scope)
	if view.Shows(r.GroupVersionResource) {
		return false
	}
	isShown := func(listed resources.Listing) bool {
		return listed.GroupResource() == r.GroupResource() && view.Shows(listed.GroupVersionResource)
	}
	return !resources.IsAnyVersion(version) && !request.IsPutback(ctx) || !slices.ContainsFunc(in.Listed(), isShown)
}

func checkContext(in resources.Set, r resources.Resource, asked authorizer.Attributes) error {
	s, resource, verb, path := in.Scope, r.GroupResource(), asked.GetVerb(), apipath.Parse(asked.GetPath())
	switch served := in.ContextFor(resource); {
	case s.Type == scope.Platform:
		return nil
	case s.IsAllProjects() && (r.Origin == resources.Backend || in.Resolve(path.GroupVersionResource).Origin == resources.Backend && path.Version != ""):
		return apistatus.Errorf(http.StatusNotFound, "backends are not served for all projects at once")
	case !asked.IsResourceRequest() && (path.IsPublic() || path.IsDiscovery() || path.IsOfIssuer() && s.IsProject()):
		return nil
	case !asked.IsResourceRequest():
		return apistatus.Errorf(http.StatusNotFound, "this path is not served in the context of %s", s)
	case !served.Serves(resource):
		return apistatus.Errorf(http.StatusNotFound, "%s are not served in the context of %s", resource, s)
	case !served.ServesVerb(resource, verb):
		return apierrors.NewForbidden(resource, asked.GetName(), fmt.Errorf("cannot %s them in the context of %s", verb, s))
	case s.Type != scope.Organization || resource.Group != kinds.RBACGroup:
		return nil
	case asked.GetNamespace() == tenants.Namespace(s.Name), asked.GetNamespace() == "" && (verb == "list" || verb == "watch"):
		return nil
	default:
		return apierrors.NewForbidden(resource, asked.GetName(), fmt.Errorf("this context holds only the namespace %s", tenants.Namespace(s.Name)))
	}
}

// ungoverned are beyond policy, as RBAC and the server's own kinds in tenantplane.io are. Hiding them would stop tenants from managing their access.
var ungoverned = []schema.GroupResource{kinds.CRDs, kinds.TokenReviews, kinds.Suspensions}

// isGoverned reports whether policy has a say. It has none over the server, which must be able to clean up.
func (g *Guard) isGoverned(s scope.Scope, r resources.Resource, caller user.Info) bool {
	return g.ViewOf != nil && s.Type != scope.Platform && !tenants.IsServer(caller) && !r.IsPrivate() &&
		r.Group != kinds.RBACGroup && (r.Group != kinds.Usages.Group || kinds.IsExtension(r.GroupResource())) &&
		!kinds.IsSelfReview(r.GroupResource()) && !slices.Contains(ungoverned, r.GroupResource())
}

// mayReachHidden lets the platform read and delete a hidden kind's objects, which would otherwise be stranded.
func (g *Guard) mayReachHidden(ctx context.Context, asked authorizer.Attributes) bool {
	return slices.Contains([]string{"get", "list", "watch", "delete", "deletecollection"}, asked.GetVerb()) && g.Authorizer.IsPlatformGranted(ctx, asked)
}

// Shows reports whether policy leaves one of the platform's resources in a tenant's discovery.
func (g *Guard) Shows(s scope.Scope, resource schema.GroupVersionResource) bool {
	return g.ViewOf == nil || g.ViewOf(s).Shows(resource)
}

// Withholds reports whether an enforced policy hides one of the platform's resources from a tenant.
func (g *Guard) Withholds(s scope.Scope, resource schema.GroupVersionResource) bool {
	return g.IsEnforced && !g.Shows(s, resource)
}

// IsBoundByPolicy reports whether the caller of a request would be refused a resource that its tenant is not shown.
func (g *Guard) IsBoundByPolicy(ctx context.Context, s scope.Scope, r resources.Resource, verb string) bool {
	asked := authorizer.AttributesRecord{
		User: request.Caller(ctx), Verb: verb, ResourceRequest: true, APIGroup: r.Group, APIVersion: r.Version, Resource: r.Resource,
	}
	return g.IsEnforced && g.isGoverned(s, r, asked.User) && !g.mayReachHidden(ctx, asked)
}
