// Package strangers gives a caller who has no access to a tenant the same answers whether it exists or not.
package strangers

import (
	"context"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/livepolicy"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Strangers needs all of its fields.
type Strangers struct {
	Authorizer *auth.Authorizer
	RBAC       *auth.RBAC
	Bindings   *auth.Bindings
	Directory  *directory.Directory
	Policy     *livepolicy.Policy
	Namespaces objects.Reader[*corev1.Namespace]
}

// Serve is the step that gives a stranger what everybody may ask, such as discovery and `kubectl auth whoami`,
// as if the tenant were an empty one with no labels.
func (s *Strangers) Serve(w http.ResponseWriter, req *http.Request, next request.Next) error {
	ctx := req.Context()
	info := request.Info(ctx)
	showsAccess := info.IsResourceRequest && isOfTenant(request.Scope(ctx), schema.GroupResource{Group: info.APIGroup, Resource: info.Resource})
	request.From(ctx).IsStranger = !showsAccess && s.IsStranger(ctx)
	return next(w, req)
}

// isOfTenant reports whether a grant on a resource gives some access to a tenant.
func isOfTenant(in scope.Scope, resource schema.GroupResource) bool {
	return !kinds.IsSelfReview(resource) && kinds.MayEverServe(in, resource)
}

// IsStranger reports whether a request is to a project or an organization in which nothing gives its caller any access.
func (s *Strangers) IsStranger(ctx context.Context) bool {
	in := request.Scope(ctx)
	caller := request.Caller(ctx)
	if !tenants.HasObject(in) {
		return false
	}
	if auth.IsAnonymous(caller) {
		return true
	}
	if s.Authorizer.Guests.IsGuestOf(ctx, in, caller) {
		return false
	}
	if home, isAccount := auth.HomeProject(caller); isAccount {
		return home != in && !s.RBAC.HasTenantGrant(ctx, in, caller)
	}
	return !tenants.IsMaster(caller) && !s.isMember(ctx, in, caller) &&
		!slices.ContainsFunc(s.ownPlatformRules(ctx, caller), func(rule *rbacv1.PolicyRule) bool { return reachesInto(in, rule) }) &&
		!s.isLetInToTenant(ctx, in, caller)
}

func (s *Strangers) isMember(ctx context.Context, in scope.Scope, caller user.Info) bool {
	if request.Tenant(ctx) != nil {
		return s.RBAC.HasTenantGrant(ctx, in, caller)
	}
	// Its grants give nothing while it is not ready, but those who hold them may be told why.
	tenant := s.Directory.Cached(in)
	if tenant == nil {
		return false
	}
	held, _ := s.Bindings.Naming(ctx, caller) // It fails only when the request has ended.
	return tenant.Phase == tenants.Initializing && tenant.Annotations[tenants.CreatorAnnotation] == caller.GetName() ||
		slices.ContainsFunc(held, func(b auth.Binding) bool {
			return b.Tenant == in || b.Tenant == scope.ForOrganization(tenant.Organization)
		})
}

// ownPlatformRules leaves out those that every customer has.
func (s *Strangers) ownPlatformRules(ctx context.Context, caller user.Info) []*rbacv1.PolicyRule {
	groups := slices.DeleteFunc(slices.Clone(caller.GetGroups()), func(group string) bool { return group == user.AllAuthenticated })
	return s.RBAC.PlatformRules(ctx, &user.DefaultInfo{Name: caller.GetName(), Groups: groups})
}

// reachesInto is false for what a customer may be given at the platform: the right to sign up, or to read their own objects by name.
func reachesInto(in scope.Scope, rule *rbacv1.PolicyRule) bool {
	resources := resourcesOf(rule)
	if len(rule.ResourceNames) > 0 {
		itsOwn := kinds.Organizations
		if in.IsProject() {
			itsOwn = kinds.Projects
		}
		return slices.Contains(rule.ResourceNames, in.Name) && slices.Contains(resources, itsOwn)
	}
	lists := slices.Contains(rule.Verbs, "list") || slices.Contains(rule.Verbs, rbacv1.VerbAll)
	return slices.ContainsFunc(resources, func(resource schema.GroupResource) bool {
		return resource.Group == rbacv1.APIGroupAll || resource.Resource == rbacv1.ResourceAll || isOfTenant(in, resource) ||
			resource == kinds.Projects || resource == kinds.Organizations && lists
	})
}

func resourcesOf(rule *rbacv1.PolicyRule) (resources []schema.GroupResource) {
	for _, group := range rule.APIGroups {
		for _, named := range rule.Resources {
			resource, _, _ := strings.Cut(named, "/")
			resources = append(resources, schema.GroupResource{Group: group, Resource: resource})
		}
	}
	return resources
}

// HasGrant reports whether the caller has any grant in the request's project, or may read its CRDs by other means, such as a platform grant.
func (s *Strangers) HasGrant(ctx context.Context) bool {
	caller := request.Caller(ctx)
	switch {
	case auth.IsAnonymous(caller):
		return false
	case s.RBAC.HasTenantGrant(ctx, request.Scope(ctx), caller):
		return true
	}
	decision, _, _ := s.Authorizer.Authorize(ctx, authorizer.AttributesRecord{
		User: caller, Verb: "list", ResourceRequest: true, APIGroup: kinds.CRDs.Group, APIVersion: "v1", Resource: kinds.CRDs.Resource,
	})
	return decision == authorizer.DecisionAllow
}
