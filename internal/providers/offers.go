package providers

import (
	"context"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/customers/computed"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// IsKeptFrom reports whether a group is a provider's, and not for the tenant of a request.
func (p *Providers) IsKeptFrom(ctx context.Context, group string) bool {
	provider, in := p.roster(ctx).byOffer[group], request.Scope(ctx)
	switch state := request.From(ctx); {
	case provider == nil, in.Type == scope.Platform, in.IsAllProjects(), tenants.IsServer(request.Caller(ctx)):
		return false
	case !in.IsProject(), state != nil && state.IsStranger:
		return true
	default:
		// A project keeps what it held before the provider came, or when it insisted on leaving.
		return !p.isHome(in, provider) && p.enrollmentOf(ctx, in, provider) == nil && len(p.heldOf(in, group)) == 0
	}
}

// KeptFrom returns every group of which IsKeptFrom is true.
func (p *Providers) KeptFrom(ctx context.Context) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(p.roster(ctx).byOffer)), func(group string) bool { return !p.IsKeptFrom(ctx, group) })
}

// heldOf returns what a project stores of some groups.
func (p *Providers) heldOf(project scope.Scope, groups ...string) map[schema.GroupResource]usage.Amount {
	held := p.Usage.Of(project)
	maps.DeleteFunc(held, func(resource schema.GroupResource, amount usage.Amount) bool {
		return amount.Objects == 0 || !slices.Contains(groups, resource.Group)
	})
	return held
}

func (p *Providers) newOffers() computed.Resource[*tenantplane.Offer] {
	return computed.Resource[*tenantplane.Offer]{
		Name: kinds.Offers, Empty: &tenantplane.Offer{}, EmptyList: &tenantplane.OfferList{},
		Mirror: p.Source.Mirror, CatchUp: p.Directory.CatchUp, Compute: p.offers,
		Table: computed.Table[*tenantplane.Offer]{
			Columns: []string{"State", "Groups", "Description"},
			Cells: func(o *tenantplane.Offer) []string {
				return []string{string(o.State), strings.Join(o.Groups, ","), o.Description}
			},
		},
	}
}

// offers says nothing of a provider's other customers, or of providers that are closed to the project.
func (p *Providers) offers(ctx context.Context, _ string) (offers []*tenantplane.Offer, _ error) {
	project, err := request.FindTenant(ctx)
	if project == nil {
		return nil, err
	}
	for _, provider := range p.roster(ctx).all {
		spec := provider.Spec.DeepCopy()
		offer := &tenantplane.Offer{
			ObjectMeta:  metav1.ObjectMeta{Name: provider.Name, UID: provider.UID, CreationTimestamp: provider.CreationTimestamp},
			Description: spec.Description, Groups: spec.Offers, Rules: spec.Rules, State: p.stateOf(project, provider, p.enrollmentOf(ctx, project.Scope, provider)),
		}
		isHome := p.isHome(project.Scope, provider)
		if isHome {
			offer.Subjects = spec.Subjects
		}
		if isHome || offer.State != tenantplane.OfferClosed {
			offers = append(offers, offer)
		}
	}
	return offers, nil
}

// stateOf takes nil for a project that has not enrolled.
func (p *Providers) stateOf(project *tenants.Tenant, provider *tenantplane.Provider, enrollment *tenantplane.Enrollment) tenantplane.OfferState {
	switch {
	case enrollment == nil && !p.takesNew(project, provider):
		return tenantplane.OfferClosed
	case isAutomatic(provider):
		return tenantplane.OfferAutomatic
	case enrollment == nil:
		return tenantplane.OfferAvailable
	case len(beyond(provider.Spec.Rules, enrollment.Spec.Rules)) > 0:
		return tenantplane.OfferAsksForMore
	default:
		return tenantplane.OfferEnabled
	}
}

func isAutomatic(provider *tenantplane.Provider) bool {
	return provider.Spec.Enrollment == tenantplane.EnrollAutomatically
}
