package tenants

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Limit returns the first that there is of the tenant's annotation, its plan's limit, its organization's plan's, and the flag.
func (t *Tenant) Limit(limit *limits.Limit) limits.InForce {
	return t.LimitOr(limit, t.Defaults.Of(limit))
}

// LimitOr is Limit, with another value in place of the flag's.
func (t *Tenant) LimitOr(limit *limits.Limit, fallback int64) limits.InForce {
	return t.limit(limit, fallback, limit.In)
}

// ObjectLimit is Limit for a project's objects of one kind, or an organization's grants.
func (t *Tenant) ObjectLimit(of schema.GroupResource) limits.InForce {
	if t.Scope.Type == scope.Organization {
		return t.Limit(limits.Grants)
	}
	return t.limit(limits.Objects, t.Defaults.Of(limits.Objects), func(plan *tenantplane.Plan) *resource.Quantity {
		for name, count := range plan.Spec.Limits.Objects {
			if PlannedResource(name) == of {
				return resource.NewQuantity(count, resource.DecimalSI)
			}
		}
		return limits.Objects.In(plan)
	})
}

func (t *Tenant) limit(limit *limits.Limit, fallback int64, in func(*tenantplane.Plan) *resource.Quantity) limits.InForce {
	if text, isSet := t.Annotations[limit.Annotation()]; isSet {
		if value, err := limit.Parse(text); err == nil {
			return limits.InForce{Limit: limit, Value: value}
		}
	}
	for _, plan := range t.Plans {
		// An organization's own grants and requests are not a project's, so a plan says nothing of them.
		if quantity := in(plan); quantity != nil && limit.OnOrganization == (t.Scope.Type == scope.Organization) {
			return limits.InForce{Limit: limit, Value: limits.ValueOf(*quantity), Plan: plan.Name}
		}
	}
	return limits.InForce{Limit: limit, Value: fallback}
}

// PlannedResource returns the stored resource that a key of a plan's objects means. A built-in kind needs no group.
func PlannedResource(name string) schema.GroupResource {
	named := schema.ParseGroupResource(name)
	if builtIn, ok := kinds.BuiltInNamed(named.Resource); ok && (named.Group == "" || named == kinds.EventsV1) {
		return builtIn
	}
	return named
}

// PlannedResources returns those that a project's plans name.
func (t *Tenant) PlannedResources() (resources []schema.GroupResource) {
	for _, plan := range t.Plans {
		for name := range plan.Spec.Limits.Objects {
			resources = append(resources, PlannedResource(name))
		}
	}
	return resources
}

// Plan returns the name of the tenant's plan, or else of its organization's.
func (t *Tenant) Plan() string {
	if len(t.Plans) == 0 {
		return ""
	}
	return t.Plans[0].Name
}

// NewProject returns what a project of this organization is before it is set up, if it has no labels or annotations of its own.
func (t *Tenant) NewProject(name string) *Tenant {
	return &Tenant{
		ObjectMeta: &metav1.ObjectMeta{Name: name}, Scope: scope.ForProject(name), Organization: t.Name, Phase: Initializing,
		Plans: t.Plans, OrganizationLabels: t.Labels, Defaults: t.Defaults,
	}
}
