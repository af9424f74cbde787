package providers

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// pass is what one request may do as one provider.
type pass struct {
	providers *Providers
	provider  *tenantplane.Provider
	in        scope.Scope
	asked     authorizer.Attributes
	resource  resources.Resource
	// home is the Project of the provider's home, if the request counts that among the provider's projects.
	home *mirror.Record
	// These are set in one project. An update or a patch may create, so it has both.
	sight, sightToCreate objects.Sight
}

var (
	_ request.Pass  = &pass{}
	_ objects.Terms = &pass{}
)

// enter takes what the provider asks for in one project, and what that has accepted. It reports whether the request may go on.
func (p *pass) enter(wanted, accepted []tenantplane.ProviderRule) bool {
	p.sight = sightOf(p.asked, wanted, accepted)
	p.sightToCreate = sightOf(askedAs{Attributes: p.asked, verb: "create"}, wanted, accepted)
	if p.asked.GetSubresource() == "status" && !p.asked.IsReadOnly() && p.resource.GuardsStatus && !p.WritesStatus() {
		return false
	}
	return p.sight.IsWhole() || len(p.sight) > 0 && isStoredHere(p.resource)
}

// askedAs is a question with another verb.
type askedAs struct {
	authorizer.Attributes

	verb string
}

func (a askedAs) GetVerb() string { return a.verb }

func (p *pass) Account() *tenants.Tenant { return p.providers.AccountOfProvider(p.provider) }

func (p *pass) WritesStatus() bool {
	return !p.resource.IsPrivate() && slices.Contains(p.provider.Spec.Offers, p.resource.Group)
}

func (p *pass) Filter() request.Filter {
	mayCreate := p.asked.GetVerb() == "update" || p.asked.GetVerb() == "patch"
	// With no right to create, upstream refuses that itself, unless a binding allows it.
	limitsCreation := mayCreate && len(p.sightToCreate) > 0 && !p.sightToCreate.IsWhole()
	if !p.in.IsProject() || p.sight.IsWhole() && !limitsCreation {
		return nil
	}
	return func(of map[string]string, isNew bool) bool {
		return p.sight.Shows(of) && (!isNew || !limitsCreation || p.sightToCreate.Shows(of))
	}
}

func (p *pass) Circle() mirror.Circle {
	switch {
	case p.in.IsProject(), p.asked.GetVerb() == "get":
		return mirror.Circle{}
	case p.home != nil:
		return mirror.Circle{Name: p.provider.Name, Host: p.provider.Spec.Home}
	default:
		return mirror.Circle{Name: p.provider.Name}
	}
}

func (p *pass) isAtHome() bool {
	return p.home != nil && p.in == scope.ForProject(p.provider.Spec.Home)
}

func (p *pass) Keys() []string {
	keys := []string{p.providers.providerKey(p.provider.Name)}
	if p.in.IsProject() && !p.isAtHome() {
		keys = append(keys, p.providers.enrollmentKey(p.in.Name, p.provider.Name))
	}
	return keys
}

// HoldWith looks only at what this request depends on, so a provider that asks for another kind does not have to list again.
func (p *pass) HoldWith(ctx context.Context, key string, version *mirror.Record) bool {
	if key != p.providers.providerKey(p.provider.Name) {
		return p.SightOf(ctx, version).Equal(p.sight)
	}
	if version == nil {
		return false
	}
	other, err := p.providers.readProvider(ctx, version)
	if err != nil || other.UID != p.provider.UID {
		return false
	}
	if p.home != nil && !equality.Semantic.DeepEqual(other.Spec.NamespaceFields, p.provider.Spec.NamespaceFields) {
		return false
	}
	return p.providers.IsSubject(other, p.asked.GetUser()) && objects.Sight(selectorsFor(p.asked, other.Spec.Rules)).Equal(selectorsFor(p.asked, p.provider.Spec.Rules))
}

func (p *pass) SightOf(ctx context.Context, marker *mirror.Record) objects.Sight {
	if marker == mirror.HostMarker {
		return p.sightOfHome()
	}
	switch enrollment := p.providers.enrollmentIn(ctx, marker, p.provider); {
	case enrollment == nil:
		return nil
	case p.resource.GroupResource() == kinds.Projects:
		return objects.Sight{labels.Everything()}
	default:
		return sightOf(p.asked, p.provider.Spec.Rules, enrollment.Spec.Rules)
	}
}
