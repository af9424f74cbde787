package tenants

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// PlanLimit is one of a plan's limits that is a single number.
type PlanLimit struct {
	// Field is its name in spec.limits, and Annotation the one that overrides it.
	Field, Annotation string
	// OfOrganization is true if it limits an organization, and not each project.
	OfOrganization bool
	// Get returns nil if the plan leaves the limit out.
	Get func(*tenantplane.PlanLimits) *resource.Quantity
}

// PlanLimits lists them all.
var PlanLimits = []PlanLimit{
	{Field: "bytes", Annotation: MaxBytesAnnotation, Get: func(l *limits) *resource.Quantity { return l.Bytes }},
	{Field: "objectsPerKind", Annotation: MaxObjectsAnnotation, Get: func(l *limits) *resource.Quantity { return counted(l.ObjectsPerKind) }},
	{Field: "projects", Annotation: MaxProjectsAnnotation, OfOrganization: true, Get: func(l *limits) *resource.Quantity { return counted(l.Projects) }},
	{Field: "totalBytes", Annotation: MaxTotalBytesAnnotation, OfOrganization: true, Get: func(l *limits) *resource.Quantity { return l.TotalBytes }},
	{Field: "concurrency", Annotation: budget.Turns.Annotation(), Get: func(l *limits) *resource.Quantity { return counted(l.Concurrency) }},
	{Field: "requestsInflight", Annotation: budget.Requests.Annotation(), Get: func(l *limits) *resource.Quantity { return counted(l.RequestsInflight) }},
	{Field: "inflightBytes", Annotation: budget.RequestBytes.Annotation(), Get: func(l *limits) *resource.Quantity { return l.InflightBytes }},
	{Field: "watches", Annotation: budget.Watches.Annotation(), Get: func(l *limits) *resource.Quantity { return counted(l.Watches) }},
	{Field: "watchBytes", Annotation: budget.WatchBytes.Annotation(), Get: func(l *limits) *resource.Quantity { return l.WatchBytes }},
	{Field: "writeBytesPerSecond", Annotation: budget.WriteRate.Annotation(), Get: func(l *limits) *resource.Quantity { return l.WriteBytesPerSecond }},
	{Field: "rulesPerSubject", Annotation: MaxRulesAnnotation, Get: func(l *limits) *resource.Quantity { return counted(l.RulesPerSubject) }},
	{Field: "crds", Annotation: MaxCRDsAnnotation, Get: func(l *limits) *resource.Quantity { return counted(l.CRDs) }},
	{Field: "crdBytes", Annotation: MaxCRDBytesAnnotation, Get: func(l *limits) *resource.Quantity { return l.CRDBytes }},
	{Field: "crdRules", Annotation: MaxCRDRulesAnnotation, Get: func(l *limits) *resource.Quantity { return counted(l.CRDRules) }},
	{Field: "admissionPolicies", Annotation: MaxPoliciesAnnotation, Get: func(l *limits) *resource.Quantity { return counted(l.AdmissionPolicies) }},
}

type limits = tenantplane.PlanLimits

func counted(count *int64) *resource.Quantity {
	if count == nil {
		return nil
	}
	return resource.NewQuantity(*count, resource.DecimalSI)
}

// MayBeZero reports whether the limit is one on storage, where zero lets a tenant store nothing more.
func (l PlanLimit) MayBeZero() bool { return slices.Contains(storageAnnotations, l.Annotation) }

// Limit is how much of something a tenant may have.
type Limit struct {
	Value int64
	// Annotation is the one that overrides it.
	Annotation string
	// Plan is the one that set it, if any did.
	Plan string
}

// Source says, for a refusal, where the limit comes from.
func (l Limit) Source() string { return budget.Source(l.Annotation, l.Plan) }

// Limit returns the first that there is of the tenant's annotation, its plan's limit, its organization's plan's, and fallback.
// The tenant may be nil.
func (t *Tenant) Limit(annotation string, fallback int64) Limit {
	return t.limit(annotation, fallback, func(plan *tenantplane.Plan) *resource.Quantity {
		// An organization's own grants and requests are not a project's, so a plan says nothing of them.
		return planned(plan, annotation, t.Scope.Type == scope.Organization)
	})
}

// ObjectLimit is Limit for a project's objects of one kind.
func (t *Tenant) ObjectLimit(of schema.GroupResource, fallback int64) Limit {
	return t.limit(MaxObjectsAnnotation, fallback, func(plan *tenantplane.Plan) *resource.Quantity {
		if t.Scope.Type == scope.Organization {
			return nil
		}
		for name, count := range plan.Spec.Limits.Objects {
			if PlannedResource(name) == of {
				return counted(&count)
			}
		}
		return counted(plan.Spec.Limits.ObjectsPerKind)
	})
}

func (t *Tenant) limit(annotation string, fallback int64, in func(*tenantplane.Plan) *resource.Quantity) Limit {
	limit := Limit{Value: fallback, Annotation: annotation}
	if t == nil {
		return limit
	}
	if text, ok := t.Annotations[annotation]; ok {
		if value, err := parseOverride(annotation, text); err == nil {
			limit.Value = value
			return limit
		}
	}
	for _, plan := range t.Plans {
		if quantity := in(plan); quantity != nil {
			limit.Value, limit.Plan = valueOf(quantity), plan.Name
			break
		}
	}
	return limit
}

func planned(plan *tenantplane.Plan, annotation string, ofOrganization bool) *resource.Quantity {
	for _, limit := range PlanLimits {
		if limit.Annotation == annotation && limit.OfOrganization == ofOrganization {
			return limit.Get(&plan.Spec.Limits)
		}
	}
	return nil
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

// Share returns limits with the tenant's overrides.
func (t *Tenant) Share(limits budget.Limits) budget.Share {
	share := budget.Share{Name: t.Scope}
	for kind, annotation := range budgetAnnotations {
		limit := t.Limit(annotation, limits[kind])
		share.Limits[kind], share.Plans[kind] = limit.Value, limit.Plan
	}
	return share
}

// NewProject returns what a project of this organization is before it is set up, if it has no labels or annotations of its own.
func (t *Tenant) NewProject(name string) *Tenant {
	return &Tenant{
		ObjectMeta: &metav1.ObjectMeta{Name: name}, Scope: scope.ForProject(name), Organization: t.Name, Phase: Initializing,
		Plans: t.Plans, OrganizationLabels: t.Labels,
	}
}
