package providers

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// A way in may count a provider's home among its projects, as the flat cluster does.

var toRead = []string{"get", "list", "watch"}

// alwaysAtHome lets any operator elect a leader, report on itself, and find its kinds.
var alwaysAtHome = []tenantplane.ProviderRule{
	{APIGroups: []string{kinds.Leases.Group}, Resources: []string{kinds.Leases.Resource}, Verbs: []string{rbacv1.VerbAll}},
	{APIGroups: []string{kinds.Events.Group, kinds.EventsV1.Group}, Resources: []string{kinds.Events.Resource}, Verbs: []string{"create", "patch"}},
	{APIGroups: []string{kinds.Namespaces.Group}, Resources: []string{kinds.Namespaces.Resource}, Verbs: toRead},
	{APIGroups: []string{kinds.CRDs.Group}, Resources: []string{kinds.CRDs.Resource}, Verbs: toRead},
}

// RulesAtHome have no selectors, since every object there is the provider's own.
func RulesAtHome(provider *tenantplane.Provider) []tenantplane.ProviderRule {
	rules := slices.Concat(provider.Spec.Rules, alwaysAtHome)
	for i := range rules {
		rules[i].Selector = nil
	}
	return rules
}

// Project is one of a provider's, as it was when it became that.
type Project struct {
	Name, Organization string
	UID                types.UID
}

// homeOf returns no record if the provider has no home, or that has gone.
func (p *Providers) homeOf(ctx context.Context, provider *tenantplane.Provider) (Project, *mirror.Record) {
	record := p.projectRecord(provider.Spec.Home)
	if record == nil {
		return Project{}, nil
	}
	home, err := p.readProject(ctx, record)
	if err != nil || home.UID != provider.Status.HomeUID {
		return Project{}, nil
	}
	return Project{Name: home.Name, Organization: home.Labels[resourcemanager.OrganizationLabel], UID: home.UID}, record
}

// ProjectOf finds a provider's home, or a project that has enrolled with it.
func (p *Providers) ProjectOf(ctx context.Context, provider *tenantplane.Provider, name string) (_ Project, found bool) {
	if name == provider.Spec.Home {
		home, record := p.homeOf(ctx, provider)
		return home, record != nil
	}
	enrollment := p.enrollmentOf(ctx, scope.ForProject(name), provider)
	return projectOf(name, enrollment), enrollment != nil
}

// MarkedBy returns the project of an Enrollment's record, which may have gone since. The record must be one that counts.
func (p *Providers) MarkedBy(ctx context.Context, provider *tenantplane.Provider, marker *mirror.Record) Project {
	return projectOf(p.Source.Mirror.Root.Parse(marker.Key).Segment, p.enrollmentIn(ctx, marker, provider))
}

func projectOf(name string, enrollment *tenantplane.Enrollment) Project {
	if enrollment == nil {
		return Project{}
	}
	return Project{Name: name, Organization: enrollment.Status.Organization, UID: enrollment.Status.ProjectUID}
}

// Pass is what one request may do as one provider.
type Pass interface {
	request.Pass
	objects.Terms
}

// AdmitWithHome is Admit for one of a provider's subjects, with its home among its projects. It returns nil to refuse.
func (p *Providers) AdmitWithHome(ctx context.Context, provider *tenantplane.Provider, in scope.Scope, asked authorizer.Attributes, isReview bool) Pass {
	found := &pass{providers: p, provider: provider, in: in, asked: asked}
	_, found.home = p.homeOf(ctx, provider)
	if found.home == nil || !found.isAllowed(ctx, isReview) {
		return nil
	}
	return found
}

// RulesWithHome is RulesFor, likewise, in one project.
func (p *Providers) RulesWithHome(ctx context.Context, provider *tenantplane.Provider, in scope.Scope) (rules []rbacv1.PolicyRule, isIncomplete bool) {
	if in.Name == provider.Spec.Home {
		return policyRulesOf(RulesAtHome(provider)), false
	}
	if enrollment := p.enrollmentOf(ctx, in, provider); enrollment != nil {
		return wholeRules(provider.Spec.Rules, enrollment.Spec.Rules)
	}
	return nil, false
}

// sightOfHome is asked for each object of a watch, which must show nothing of a later project of that name.
func (p *pass) sightOfHome() objects.Sight {
	if p.home == nil {
		return nil
	}
	if now := p.providers.projectRecord(p.provider.Spec.Home); now == nil || now.Created != p.home.Created {
		return nil
	}
	return selectorsFor(p.asked, RulesAtHome(p.provider))
}
