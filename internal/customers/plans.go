package customers

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/storage/names"

	"github.com/tenantplane/tenantplane/internal/customers/computed"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

func (a API) newPlans(options generic.RESTOptionsGetter) (*registry.Store, error) {
	strategy := planStrategy{ObjectTyper: Scheme, NameGenerator: names.SimpleNameGenerator, resolver: a.Resolver}
	store := &registry.Store{
		NewFunc:                   func() runtime.Object { return &tenantplane.Plan{} },
		NewListFunc:               func() runtime.Object { return &tenantplane.PlanList{} },
		DefaultQualifiedResource:  kinds.Plans,
		SingularQualifiedResource: schema.GroupResource{Group: kinds.Plans.Group, Resource: "plan"},
		CreateStrategy:            strategy, UpdateStrategy: strategy, DeleteStrategy: strategy,
		TableConvertor: computed.Table[*tenantplane.Plan]{Columns: []string{"Limits"}, Cells: describeLimits},
	}
	return store, store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: options})
}

func describeLimits(plan *tenantplane.Plan) []string {
	var set []string
	for _, limit := range limits.All {
		if quantity := limit.In(plan); quantity != nil {
			own := quantity.DeepCopy() // String keeps its result in the quantity, which others may share.
			set = append(set, limit.PlanField+"="+own.String())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(plan.Spec.Limits.Objects)) {
		set = append(set, fmt.Sprintf("%s=%d", name, plan.Spec.Limits.Objects[name]))
	}
	return []string{strings.Join(set, ",")}
}

type planStrategy struct {
	runtime.ObjectTyper
	names.NameGenerator
	resolver *resources.Resolver
}

func (planStrategy) NamespaceScoped() bool                         { return false }
func (planStrategy) AllowCreateOnUpdate(context.Context) bool      { return false }
func (planStrategy) AllowUnconditionalUpdate(context.Context) bool { return false }
func (planStrategy) Canonicalize(runtime.Object)                   {}

func (planStrategy) PrepareForCreate(_ context.Context, obj runtime.Object) {
	obj.(*tenantplane.Plan).Generation = 1
}

func (planStrategy) PrepareForUpdate(_ context.Context, obj, old runtime.Object) {
	if plan, before := obj.(*tenantplane.Plan), old.(*tenantplane.Plan); !equality.Semantic.DeepEqual(plan.Spec, before.Spec) {
		plan.Generation = before.Generation + 1
	}
}

func (planStrategy) Validate(_ context.Context, obj runtime.Object) field.ErrorList {
	return validatePlan(obj.(*tenantplane.Plan))
}

func (s planStrategy) ValidateUpdate(ctx context.Context, obj, _ runtime.Object) field.ErrorList {
	return s.Validate(ctx, obj)
}

// WarningsOnCreate does not refuse a kind that is unknown, since its CRD may come later.
func (s planStrategy) WarningsOnCreate(_ context.Context, obj runtime.Object) (warnings []string) {
	for _, name := range slices.Sorted(maps.Keys(obj.(*tenantplane.Plan).Spec.Limits.Objects)) {
		resource := tenants.PlannedResource(name)
		if !s.resolver.AtPlatform(resource.WithVersion("")).IsListed || kinds.ClassOf(resource) != kinds.PerProject {
			warnings = append(warnings, fmt.Sprintf("spec.limits.objects: projects hold no %q; write a kind as PLURAL.GROUP", name))
		}
	}
	return warnings
}

func (s planStrategy) WarningsOnUpdate(ctx context.Context, obj, _ runtime.Object) []string {
	return s.WarningsOnCreate(ctx, obj)
}

func validatePlan(plan *tenantplane.Plan) (errs field.ErrorList) {
	// Its name must fit in a label's value.
	for _, problem := range content.IsLabelValue(plan.Name) {
		errs = append(errs, field.Invalid(field.NewPath("metadata", "name"), plan.Name, problem))
	}
	if template := plan.Spec.Template; template != "" && len(content.IsDNS1123Label(template)) > 0 {
		errs = append(errs, field.Invalid(field.NewPath("spec", "template"), template, "must be the name of a project"))
	}
	limitsPath := field.NewPath("spec", "limits")
	for _, limit := range limits.All {
		switch quantity := limit.In(plan); {
		case quantity == nil:
		case quantity.Sign() < 0, quantity.IsZero() && limit.Table == limits.Budgets:
			errs = append(errs, field.Invalid(limitsPath.Child(limit.PlanField), quantity.String(), "must be more than zero"))
		case strings.HasSuffix(quantity.String(), "m"):
			errs = append(errs, field.Invalid(limitsPath.Child(limit.PlanField), quantity.String(), "is not a whole number of bytes: m means a thousandth, and Mi a mebibyte"))
		}
	}
	seen := map[schema.GroupResource]string{}
	for _, name := range slices.Sorted(maps.Keys(plan.Spec.Limits.Objects)) {
		path, count, stored := limitsPath.Child("objects").Key(name), plan.Spec.Limits.Objects[name], tenants.PlannedResource(name)
		switch {
		case len(content.IsDNS1123Subdomain(name)) > 0:
			errs = append(errs, field.Invalid(path, name, "must be a resource in lower case, such as secrets or widgets.example.com"))
		case count < 0:
			errs = append(errs, field.Invalid(path, count, "must be zero or more"))
		case seen[stored] != "":
			errs = append(errs, field.Invalid(path, name, "is the same kind as "+seen[stored]))
		}
		seen[stored] = name
	}
	return errs
}
