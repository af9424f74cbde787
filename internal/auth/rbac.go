package auth

import (
	"context"
	"errors"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/kubernetes/pkg/registry/rbac/validation"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// RBAC is upstream's RBAC, run over each set of bindings that holds in a request's context.
type RBAC struct {
	authorizer.AuthorizerFunc

	stores    *Stores
	directory *directory.Directory
	resolver  *resources.Resolver
}

// NewRBAC returns an authorizer for an Authorizer to wrap.
func NewRBAC(stores *Stores, directory *directory.Directory, resolver *resources.Resolver) *RBAC {
	r := &RBAC{stores: stores, directory: directory, resolver: resolver}
	r.AuthorizerFunc = r.authorize
	return r
}

type visitor = func(source fmt.Stringer, rule *rbacv1.PolicyRule, err error) bool

// grants is one set of bindings, and how to present the request to it.
type grants struct {
	source    rbacSource
	user      user.Info
	namespace string
}

type rbacSource interface {
	validation.RoleGetter
	validation.RoleBindingLister
	validation.ClusterRoleGetter
	validation.ClusterRoleBindingLister
}

func resolverOf(source rbacSource) *validation.DefaultRuleResolver {
	return validation.NewDefaultRuleResolver(source, source, source, source)
}

// visit reports false if the visitor asked to stop.
func (g grants) visit(ctx context.Context, visit visitor) (more bool) {
	more = true
	resolverOf(g.source).VisitRulesFor(ctx, g.user, g.namespace, func(source fmt.Stringer, rule *rbacv1.PolicyRule, err error) bool {
		more = visit(source, rule, err)
		return more
	})
	return more
}

// visitPlatformGrants keeps a RoleBinding at the platform, and an organization's out of it.
func (r *RBAC) visitPlatformGrants(ctx context.Context, s scope.Scope, u user.Info, namespace string, visit visitor) (more bool) {
	if _, ofOrganization := tenants.OrganizationOf(namespace); ofOrganization || s.Type != scope.Platform {
		namespace = ""
	}
	if s.Type != scope.Platform {
		if IsAway(u, s) {
			return true
		}
		visit = unnamed(ctx, "a platform grant", visit)
	}
	return grants{source: platformSource{Stores: r.stores, user: u}, user: u, namespace: namespace}.visit(ctx, visit)
}

// PlatformRules returns the rules that u has from the platform's ClusterRoleBindings. They must not be changed.
func (r *RBAC) PlatformRules(ctx context.Context, u user.Info) (rules []*rbacv1.PolicyRule) {
	r.visitPlatformGrants(ctx, scope.ForPlatform(), u, "", func(_ fmt.Stringer, rule *rbacv1.PolicyRule, _ error) bool {
		if rule != nil {
			rules = append(rules, rule)
		}
		return true
	})
	return rules
}

// unnamed keeps a tenant from learning the names of bindings and roles that are stored outside it.
// The audit log still gets the binding that allowed an ordinary request.
func unnamed(ctx context.Context, instead description, visit visitor) visitor {
	reviewing := isReviewing(ctx)
	return func(source fmt.Stringer, rule *rbacv1.PolicyRule, err error) bool {
		if reviewing {
			source = instead
		}
		if err != nil && !errors.As(err, &tooManyRulesError{}) {
			return true // It names a role that is missing.
		}
		return visit(source, rule, err)
	}
}

type description string

func (d description) String() string { return string(d) }

// visitTenantGrants visits the project's own bindings and then its organization's.
func (r *RBAC) visitTenantGrants(ctx context.Context, s scope.Scope, u user.Info, namespace string, visit visitor) {
	if !tenants.HasObject(s) || isOutsider(r.directory, u, s) {
		return
	}
	tenant, err := request.FindTenant(ctx)
	if tenant == nil && (err == nil || errors.Is(err, request.ErrNoState)) {
		// A review at the platform is about a tenant other than its own.
		tenant, _ = r.directory.Lookup(ctx, s)
	}
	if tenant == nil || tenant.Scope != s || !tenant.Phase.IsServed() {
		return
	}
	if home, _ := HomeProject(u); IsAway(u, s) {
		if tenant.Organization != r.directory.OrganizationIn(home) {
			return // The name has passed to another organization since the request began.
		}
		u = asKnownIn(s, u)
	}
	served := request.ResourcesIn(ctx, r.resolver, s)
	if s.Type == scope.Project {
		source := extended{rbacSource: projectSource{Stores: r.stores, project: s}, in: served}
		if !(grants{source: source, user: asKnownIn(s, u), namespace: namespace}).visitWithin(ctx, tenant, visit) {
			return
		}
		visit = unnamed(ctx, "a grant in the project's organization", visit)
		tenant = r.directory.Cached(scope.ForOrganization(tenant.Organization))
	}
	if tenant != nil && tenant.Phase.IsServed() {
		source := extended{rbacSource: organizationSource{platformSource: platformSource{Stores: r.stores, user: u}}, in: served}
		grants{source: source, user: u, namespace: tenants.Namespace(tenant.Name)}.visitWithin(ctx, tenant, visit)
	}
}

// tenantMayGrant reports whether a binding that a tenant controls can allow a request.
func (r *RBAC) tenantMayGrant(ctx context.Context, s scope.Scope, attrs authorizer.Attributes) bool {
	resource := schema.GroupResource{Group: attrs.GetAPIGroup(), Resource: attrs.GetResource()}
	switch served := request.ResourcesIn(ctx, r.resolver, s); {
	case !attrs.IsResourceRequest():
		return false
	case resource == kinds.ClusterRoles && attrs.GetVerb() == "bind", isForOrganization(s, attrs):
		return true
	case !served.ContextFor(resource).ServesVerb(resource, attrs.GetVerb()):
		return false
	case s.Type != scope.Project:
		// There, custom resources and backends hold the platform's data.
		return !kinds.IsExtension(resource)
	default:
		return !served.Resolve(resource.WithVersion(attrs.GetAPIVersion())).IsShared
	}
}

func (r *RBAC) authorize(ctx context.Context, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
	s := request.Scope(ctx)
	var allowedBy string
	var problems []error
	check := func(source fmt.Stringer, rule *rbacv1.PolicyRule, err error) bool {
		if err != nil {
			problems = append(problems, err)
		}
		if rule != nil && rbac.RuleAllows(attrs, rule) {
			allowedBy = source.String()
		}
		return allowedBy == ""
	}
	r.visitPlatformGrants(ctx, s, attrs.GetUser(), attrs.GetNamespace(), check)
	if allowedBy == "" && r.tenantMayGrant(ctx, s, attrs) {
		r.visitTenantGrants(ctx, s, attrs.GetUser(), attrs.GetNamespace(), check)
	}
	switch {
	case allowedBy != "":
		return authorizer.DecisionAllow, "allowed by " + allowedBy, nil
	case len(problems) > 0:
		return authorizer.DecisionNoOpinion, errors.Join(problems...).Error(), nil
	default:
		return authorizer.DecisionNoOpinion, "", nil
	}
}

// RulesFor lists a user's rules, less the URLs that a tenant's binding cannot grant.
func (r *RBAC) RulesFor(
	ctx context.Context, u user.Info, namespace string,
) (resources []authorizer.ResourceRuleInfo, urls []authorizer.NonResourceRuleInfo, incomplete bool, err error) {
	collect := func(withURLs bool) visitor {
		return func(_ fmt.Stringer, rule *rbacv1.PolicyRule, problem error) bool {
			err = errors.Join(err, problem)
			if rule != nil && len(rule.Resources) > 0 {
				resources = append(resources, infoOf(rule))
			}
			if rule != nil && len(rule.NonResourceURLs) > 0 && withURLs {
				urls = append(urls, &authorizer.DefaultNonResourceRuleInfo{Verbs: rule.Verbs, NonResourceURLs: rule.NonResourceURLs})
			}
			return true
		}
	}
	s := request.Scope(ctx)
	r.visitPlatformGrants(ctx, s, u, namespace, collect(true))
	r.visitTenantGrants(ctx, s, u, namespace, collect(false))
	return resources, urls, errors.As(err, &tooManyRulesError{}), err
}

func infoOf(rule *rbacv1.PolicyRule) authorizer.ResourceRuleInfo {
	return &authorizer.DefaultResourceRuleInfo{Verbs: rule.Verbs, APIGroups: rule.APIGroups, Resources: rule.Resources, ResourceNames: rule.ResourceNames}
}

// HasTenantGrant reports whether a binding of a project, in any namespace, or of its organization gives u anything.
func (r *RBAC) HasTenantGrant(ctx context.Context, project scope.Scope, u user.Info) (found bool) {
	note := func(_ fmt.Stringer, rule *rbacv1.PolicyRule, _ error) bool {
		found = rule != nil
		return !found
	}
	r.visitTenantGrants(ctx, project, u, "", note)
	if found || !project.IsProject() || isOutsider(r.directory, u, project) {
		return found
	}
	namespaces := sets.New[string]()
	for _, binding := range r.stores.stored.RoleBindings.List(ctx, project, "") {
		namespaces.Insert(binding.Namespace)
	}
	source := onlyRoleBindings{rbacSource: projectSource{Stores: r.stores, project: project}}
	for namespace := range namespaces {
		if !(grants{source: source, user: asKnownIn(project, u), namespace: namespace}).visit(ctx, note) {
			return true
		}
	}
	return false
}
