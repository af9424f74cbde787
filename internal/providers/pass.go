package providers

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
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
	// These are set in one project. An update or a patch may create, so it has both.
	sight, sightToCreate objects.Sight
}

var (
	_ request.Pass  = &pass{}
	_ objects.Terms = &pass{}
)

// enter takes the project's Enrollment, or nil. It reports whether the request may go on.
func (p *pass) enter(enrollment *tenantplane.Enrollment) bool {
	if enrollment == nil {
		return false
	}
	p.sight = sightOf(p.asked, p.provider.Spec.Rules, enrollment.Spec.Rules)
	p.sightToCreate = sightOf(askedAs{Attributes: p.asked, verb: "create"}, p.provider.Spec.Rules, enrollment.Spec.Rules)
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

func (p *pass) Account() *tenants.Tenant { return p.providers.accountOf(p.provider) }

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

func (p *pass) Circle() string {
	if p.in.IsProject() || p.asked.GetVerb() == "get" {
		return ""
	}
	return p.provider.Name
}

func (p *pass) Keys() []string {
	keys := []string{p.providers.providerKey(p.provider.Name)}
	if p.in.IsProject() {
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
	isSubject := slices.ContainsFunc(other.Spec.Subjects, func(subject rbacv1.Subject) bool { return p.providers.names(other, subject, p.asked.GetUser()) })
	return isSubject && objects.Sight(selectorsFor(p.asked, other.Spec.Rules)).Equal(selectorsFor(p.asked, p.provider.Spec.Rules))
}

func (p *pass) SightOf(ctx context.Context, marker *mirror.Record) objects.Sight {
	switch enrollment := p.providers.enrollmentIn(ctx, marker, p.provider); {
	case enrollment == nil:
		return nil
	case p.resource.GroupResource() == kinds.Projects:
		return objects.Sight{labels.Everything()}
	default:
		return sightOf(p.asked, p.provider.Spec.Rules, enrollment.Spec.Rules)
	}
}
