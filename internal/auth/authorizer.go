// Package auth decides who a caller is, and what they may do, in each context.
package auth

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/kubernetes/pkg/kubeapiserver/authorizer/modes"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// userResource is what a platform grant must be able to get, to enter another user's context.
var userResource = schema.GroupResource{Group: "iam.miloapis.com", Resource: "users"}

// OwnContextGroup holds a user only while they are in their own User context. So a platform binding to it gives nothing anywhere else.
const OwnContextGroup = "system:tenantplane:own-context"

// Authorizer applies the rules that hold whichever authorizers are configured, and
// tells those authorizers the tenant.
type Authorizer struct {
	authorizer.AuthorizerFunc
	// Guests may be set before the server runs.
	Guests Guests
	// WasOwner may be too. It reports whether a user owned an organization that has gone or, given its UID, is going.
	WasOwner func(ctx context.Context, u user.Info, organization string, uid types.UID) bool
	// NamesAccount may be too. It is Bindings.NamesAccount.
	NamesAccount func(context.Context, scope.Scope, user.Info) bool
	// SignUpIsOpen lets every person create an Organization.
	SignUpIsOpen bool

	configured *Chain
	directory  *directory.Directory
	resolver   *resources.Resolver
}

// NewAuthorizer wraps the configured authorizers.
func NewAuthorizer(configured *Chain, directory *directory.Directory, resolver *resources.Resolver) *Authorizer {
	a := &Authorizer{Guests: noGuests{}, configured: configured, directory: directory, resolver: resolver}
	a.AuthorizerFunc = func(ctx context.Context, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
		return a.authorize(ctx, attrs, nil)
	}
	return a
}

// InScope returns a user like u whose extras name s. It leaves u as it is, since the token cache may share that.
func InScope(u user.Info, s scope.Scope) user.Info { return InTenant(u, s, "") }

// placedUser remembers what its extras name. A request's user is placed three times, nearly always alike.
type placedUser struct {
	user.DefaultInfo
	scope        scope.Scope
	organization string
}

// InTenant is InScope, and also names the context's organization, unless that is empty.
func InTenant(u user.Info, s scope.Scope, organization string) user.Info {
	if placed, ok := u.(*placedUser); ok && placed.scope == s && placed.organization == organization {
		return u
	}
	groups, extras := u.GetGroups(), s.Extras(u.GetExtra())
	if slices.Contains(groups, OwnContextGroup) {
		groups = slices.DeleteFunc(slices.Clone(groups), func(group string) bool { return group == OwnContextGroup })
	}
	if organization != "" {
		extras[scope.OrganizationExtra] = []string{organization}
	}
	return &placedUser{DefaultInfo: user.DefaultInfo{Name: u.GetName(), UID: u.GetUID(), Groups: groups, Extra: extras}, scope: s, organization: organization}
}

// IsAnonymous reports whether u did not authenticate.
func IsAnonymous(u user.Info) bool {
	return u == nil || u.GetName() == user.Anonymous || slices.Contains(u.GetGroups(), user.AllUnauthenticated)
}

// IsImpersonation reports whether verb lets a caller become someone else.
func IsImpersonation(verb string) bool { return strings.HasPrefix(verb, "impersonate") }

// scopeOf trusts the user's extras only where they are all there is: in a CEL check,
// which has no request, and in a SubjectAccessReview at the platform, which is how a
// backend asks about a tenant and takes a platform grant to create.
func scopeOf(ctx context.Context, u user.Info) (scope.Scope, error) {
	s, ok := scope.From(ctx)
	info := request.Info(ctx)
	reviewing := info.APIGroup == kinds.SubjectAccessReviews.Group && info.Resource == kinds.SubjectAccessReviews.Resource
	// The request to create the review is itself authorized with the caller's own extras.
	if ok && (s.Type != scope.Platform || !reviewing || request.Caller(ctx) == u) {
		return s, nil
	}
	return scope.FromExtras(u.GetExtra())
}

// AuthorizeRequest is Authorize for a request's own question. If it lets a guest in, it leaves their pass in the request's state.
func (a *Authorizer) AuthorizeRequest(ctx context.Context, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
	return a.authorize(ctx, attrs, request.From(ctx))
}

// authorize takes no state for a review.
func (a *Authorizer) authorize(ctx context.Context, attrs authorizer.Attributes, state *request.State) (authorizer.Decision, string, error) {
	u := attrs.GetUser()
	if u == nil {
		return authorizer.DecisionDeny, "there is no user", nil
	}
	s, err := scopeOf(ctx, u)
	if err != nil {
		return authorizer.DecisionDeny, err.Error(), nil //nolint:nilerr // Bad extras are an answer, not a failure.
	}
	decision, reason := authorizer.DecisionNoOpinion, ""
	switch {
	case !a.MayComeTo(ctx, s, u):
		return authorizer.DecisionDeny, "a project's service account cannot leave its project", nil
	case a.Guests.IsOnlyGuest(ctx, u) && (!attrs.IsResourceRequest() || !IsImpersonation(attrs.GetVerb())):
		// No binding is asked.
	case !IsAway(u, s):
		decision, reason, err = a.askBindings(ctx, s, attrs)
	case IsOpenToAll(attrs):
		decision = authorizer.DecisionAllow
	case !isOutsider(a.directory, u, s):
		decision, reason, err = a.askBindings(ctx, s, attrs)
	}
	if decision != authorizer.DecisionNoOpinion || IsImpersonation(attrs.GetVerb()) {
		return decision, reason, err
	}
	if why := a.whyAnyCustomerMay(ctx, s, attrs); why != "" {
		if state != nil {
			state.IsCustomers = s.Type == scope.Platform
		}
		return authorizer.DecisionAllow, why, nil
	}
	pass, why := a.Guests.Admit(ctx, s, attrs, state == nil)
	if pass == nil {
		return decision, cmp.Or(why, reason), err
	}
	if state != nil {
		state.Pass = pass
	}
	return authorizer.DecisionAllow, why, nil
}

func (a *Authorizer) askBindings(ctx context.Context, s scope.Scope, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
	u := attrs.GetUser()
	resource := schema.GroupResource{Group: attrs.GetAPIGroup(), Resource: attrs.GetResource()}
	switch {
	case IsImpersonation(attrs.GetVerb()):
		decision, reason, err := a.askPlatform(ctx, attrs)
		return decision, reasonFor(ctx, s, decision, reason), err
	case s.Type == scope.Platform, !attrs.IsResourceRequest() && apipath.Parse(attrs.GetPath()).IsPublic():
	case IsAnonymous(u):
		return authorizer.DecisionDeny, "", nil
	case s.Type == scope.User && !a.mayEnter(ctx, u, s):
		return authorizer.DecisionDeny, fmt.Sprintf("this is the context of %s", s), nil
	}
	isLeaving := resource == kinds.Memberships && attrs.GetVerb() == "delete"
	switch {
	case kinds.IsOwnAffair(resource) && (attrs.IsReadOnly() || attrs.GetSubresource() != "" || isLeaving) && !IsAnonymous(u) && kinds.Served(s, resource):
		return authorizer.DecisionAllow, "everyone may have their own " + resource.Resource, nil
	case s.Type != scope.Platform && attrs.GetSubresource() == "status" && !attrs.IsReadOnly() &&
		request.ResourcesIn(ctx, a.resolver, s).Resolve(resource.WithVersion(attrs.GetAPIVersion())).GuardsStatus:
		if decision, reason, _ := a.askPlatform(ctx, attrs); decision == authorizer.DecisionAllow {
			return decision, reasonFor(ctx, s, decision, reason), nil
		}
		return authorizer.DecisionNoOpinion, kinds.StatusIsThePlatforms, nil
	}
	ctx, attrs = scope.WithScope(ctx, s), scoped{Attributes: attrs, user: a.asAsked(u, s), namespace: attrs.GetNamespace()}
	if IsAway(u, s) {
		// A webhook may refuse it there, but only a binding can let it in.
		if decision, reason, err := a.configured.rbac.Authorize(ctx, attrs); decision != authorizer.DecisionAllow {
			return decision, reason, err
		}
	}
	return a.configured.Authorize(ctx, attrs)
}

// asAsked returns the user whom the configured authorizers are asked about.
func (a *Authorizer) asAsked(u user.Info, s scope.Scope) user.Info {
	asked := InTenant(u, s, a.directory.OrganizationIn(s))
	if !isOwnContext(u, s) {
		return asked
	}
	return &user.DefaultInfo{Name: asked.GetName(), UID: asked.GetUID(), Groups: append(slices.Clone(asked.GetGroups()), OwnContextGroup), Extra: asked.GetExtra()}
}

func isOwnContext(u user.Info, s scope.Scope) bool {
	return s.Type == scope.User && !IsAnonymous(u) && cmp.Or(u.GetUID(), u.GetName()) == s.Name
}

// reasonFor returns what a context may be told of the platform's reason. Only the audit log sees why a request was allowed.
func reasonFor(ctx context.Context, s scope.Scope, decision authorizer.Decision, reason string) string {
	switch {
	case s.Type == scope.Platform:
		return reason
	case decision != authorizer.DecisionAllow:
		return ""
	case isReviewing(ctx):
		return "allowed by a platform grant"
	default:
		return reason
	}
}

// isReviewing reports whether the caller will be shown the reason for a decision that allows.
func isReviewing(ctx context.Context) bool {
	return request.Info(ctx).APIGroup == kinds.SubjectAccessReviews.Group
}

func (a *Authorizer) mayEnter(ctx context.Context, u user.Info, s scope.Scope) bool {
	return isOwnContext(u, s) || a.HasPlatformGrant(ctx, u, "get", userResource, s.Name)
}

// HasPlatformGrant reports whether u may do something everywhere, whatever the request's context.
func (a *Authorizer) HasPlatformGrant(ctx context.Context, u user.Info, verb string, resource schema.GroupResource, name string) bool {
	return a.IsPlatformGranted(ctx, authorizer.AttributesRecord{
		User: u, Verb: verb, APIGroup: resource.Group, APIVersion: "*", Resource: resource.Resource, Name: name, ResourceRequest: true,
	})
}

// IsPlatformGranted reports whether a platform grant allows a request, whatever its context.
func (a *Authorizer) IsPlatformGranted(ctx context.Context, attrs authorizer.Attributes) bool {
	decision, _, _ := a.askPlatform(ctx, attrs)
	return decision == authorizer.DecisionAllow
}

// askPlatform drops the tenant and the namespace, so that no RoleBinding can answer.
func (a *Authorizer) askPlatform(ctx context.Context, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
	platform := scope.ForPlatform()
	if in, _ := scopeOf(ctx, attrs.GetUser()); IsAway(attrs.GetUser(), in) {
		return authorizer.DecisionNoOpinion, "", nil
	}
	return a.configured.Authorize(scope.WithScope(ctx, platform), scoped{
		Attributes: attrs, user: InScope(attrs.GetUser(), platform), namespace: "",
	})
}

// AsksOthers reports whether anything but RBAC, such as a webhook, can allow a request.
func (a *Authorizer) AsksOthers() bool {
	return typesOf(a.configured.current.Load().config).Delete(modes.ModeRBAC, modes.ModeAlwaysDeny).Len() > 0
}

// RulesFor answers `kubectl auth can-i --list`.
func (a *Authorizer) RulesFor(
	ctx context.Context, u user.Info, namespace string,
) ([]authorizer.ResourceRuleInfo, []authorizer.NonResourceRuleInfo, bool, error) {
	s, err := scopeOf(ctx, u)
	if err != nil {
		return nil, nil, true, err
	}
	var resources []authorizer.ResourceRuleInfo
	var urls []authorizer.NonResourceRuleInfo
	var isIncomplete bool
	if !isOutsider(a.directory, u, s) && !a.Guests.IsOnlyGuest(ctx, u) {
		resources, urls, isIncomplete, err = a.configured.RulesFor(scope.WithScope(ctx, s), a.asAsked(u, s), namespace)
	}
	asGuest, hasMore := a.Guests.RulesFor(ctx, s, u)
	for i := range asGuest {
		resources = append(resources, infoOf(&asGuest[i]))
	}
	return resources, urls, isIncomplete || hasMore, err
}

type scoped struct {
	authorizer.Attributes
	user      user.Info
	namespace string
}

func (s scoped) GetUser() user.Info   { return s.user }
func (s scoped) GetNamespace() string { return s.namespace }
