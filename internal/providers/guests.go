package providers

import (
	"context"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// ownProjects is what every provider may do at the platform. It is shown only the Projects that have enrolled.
var ownProjects = tenantplane.ProviderRule{APIGroups: []string{kinds.Projects.Group}, Resources: []string{kinds.Projects.Resource}, Verbs: toRead}

// AccountOf is part of auth.Guests.
func (p *Providers) AccountOf(ctx context.Context, u user.Info) *tenants.Tenant {
	if all := p.actedAsBy(ctx, u); len(all) > 0 {
		return p.AccountOfProvider(all[0])
	}
	return nil
}

// AccountOfProvider has the Provider's annotations, which raise its budgets as they would a project's.
func (p *Providers) AccountOfProvider(provider *tenantplane.Provider) *tenants.Tenant {
	return &tenants.Tenant{ObjectMeta: &provider.ObjectMeta, Scope: scope.Scope{Type: accountType, Name: provider.Name}, Defaults: p.Directory.Defaults}
}

// IsGuestOf is part of auth.Guests.
func (p *Providers) IsGuestOf(ctx context.Context, in scope.Scope, u user.Info) bool {
	return slices.ContainsFunc(p.actedAsBy(ctx, u), func(provider *tenantplane.Provider) bool { return p.enrollmentOf(ctx, in, provider) != nil })
}

// IsOnlyGuest is part of auth.Guests. At a project's own URL, a provider has its bindings too.
func (*Providers) IsOnlyGuest(context.Context, user.Info) bool { return false }

// Uses is part of auth.Guests.
func (p *Providers) Uses(ctx context.Context, u user.Info) (rules []rbacv1.PolicyRule) {
	for _, provider := range p.actedAsBy(ctx, u) {
		rules = append(append(rules, ownProjects.PolicyRule()), policyRulesOf(provider.Spec.Rules)...)
	}
	return rules
}

// RulesFor is part of auth.Guests.
func (p *Providers) RulesFor(ctx context.Context, in scope.Scope, u user.Info) (rules []rbacv1.PolicyRule, isIncomplete bool) {
	for _, provider := range p.actedAsBy(ctx, u) {
		var accepted []tenantplane.ProviderRule
		switch enrollment := p.enrollmentOf(ctx, in, provider); {
		case in.Type == scope.Platform:
			rules = append(rules, ownProjects.PolicyRule())
		case in.IsAllProjects():
			accepted = []tenantplane.ProviderRule{{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"list", "watch"}}}
		case enrollment != nil:
			accepted = enrollment.Spec.Rules
		}
		whole, hasMore := wholeRules(provider.Spec.Rules, accepted)
		rules, isIncomplete = append(rules, whole...), isIncomplete || hasMore
	}
	return rules, isIncomplete
}

// Admit is part of auth.Guests.
func (p *Providers) Admit(ctx context.Context, in scope.Scope, asked authorizer.Attributes, isReview bool) (request.Pass, string) {
	var passes []*pass
	for _, provider := range p.actedAsBy(ctx, asked.GetUser()) {
		if found := (&pass{providers: p, provider: provider, in: in, asked: asked}); found.isAllowed(ctx, isReview) {
			passes = append(passes, found)
		}
	}
	switch {
	case len(passes) == 0:
		return nil, ""
	case len(passes) > 1 && passes[0].Circle().Name != "":
		return nil, fmt.Sprintf("the caller acts as both of the providers %s and %s: give each provider subjects of its own", passes[0].provider.Name, passes[1].provider.Name)
	}
	widest := passes[max(0, slices.IndexFunc(passes, func(one *pass) bool { return one.sight.IsWhole() }))]
	return widest, "allowed by Provider " + widest.provider.Name
}

// isAllowed also fills in the rest of a pass.
func (p *pass) isAllowed(ctx context.Context, isReview bool) bool {
	return p.asked.IsResourceRequest() && p.isWithinRules(ctx) && (!isReview || p.providers.reachesNamedObject(ctx, p))
}

func (p *pass) isWithinRules(ctx context.Context) bool {
	asked, served := p.asked, request.ResourcesIn(ctx, p.providers.Resolver, p.in)
	p.resource = served.Resolve(schema.GroupVersionResource{Group: asked.GetAPIGroup(), Version: asked.GetAPIVersion(), Resource: asked.GetResource()})
	switch {
	case p.in.Type == scope.Platform:
		return len(selectorsFor(asked, []tenantplane.ProviderRule{ownProjects})) > 0 &&
			(asked.GetVerb() != "get" || p.providers.enrollmentOf(ctx, scope.ForProject(asked.GetName()), p.provider) != nil)
	case p.in.Type != scope.Project, !mayBeGranted(served, p.resource, asked.GetVerb()):
		return false
	case p.in.IsAllProjects():
		return isStoredHere(p.resource) && kinds.ClassOf(p.resource.GroupResource()) == kinds.PerProject &&
			(len(selectorsFor(asked, p.provider.Spec.Rules)) > 0 || len(p.sightOfHome()) > 0)
	case p.isAtHome():
		rules := RulesAtHome(p.provider)
		return p.enter(rules, rules)
	default:
		enrollment := p.providers.enrollmentOf(ctx, p.in, p.provider)
		return enrollment != nil && p.enter(p.provider.Spec.Rules, enrollment.Spec.Rules)
	}
}

// mayBeGranted is false for what no binding in a project could give, and for Enrollments, with which a provider could accept its own rules.
func mayBeGranted(served resources.Set, r resources.Resource, verb string) bool {
	return r.GroupResource() != kinds.Enrollments && !r.IsShared && served.ContextFor(r.GroupResource()).ServesVerb(r.GroupResource(), verb)
}

// isStoredHere is true where storage can hold a request to a selector.
func isStoredHere(r resources.Resource) bool {
	return r.Origin != resources.Backend && kinds.ClassOf(r.GroupResource()) != kinds.Unstored
}

// reachesNamedObject is for a review, whose asker will apply no selector. Like a rule for some names, a selector allows nothing on every object.
func (p *Providers) reachesNamedObject(ctx context.Context, found *pass) bool {
	asked := found.asked
	isAboutMany := slices.Contains([]string{"list", "watch", "deletecollection", "create"}, asked.GetVerb()) && asked.GetSubresource() == ""
	if found.Filter() == nil || isAboutMany {
		return true
	}
	at := request.ResourcesIn(ctx, p.Resolver, found.in).At(found.resource, asked.GetNamespace(), asked.GetName())
	if !found.resource.Namespaced {
		at.Namespace = ""
	}
	record := p.Source.Mirror.Get(p.Source.Mirror.Root.Key(at))
	if record == nil {
		return false
	}
	object, err := p.Source.Metadata(ctx, record)
	return err == nil && found.sight.Shows(object.Labels)
}
