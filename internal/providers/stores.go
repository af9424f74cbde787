package providers

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/customers/computed"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Neither kind has a status subresource. Every write works the status out afresh, whatever the client has sent,
// so the controller brings one up to date with an empty patch.

// Storage returns the resources, by name, for the group tenantplane.io.
func (p *Providers) Storage(options generic.RESTOptionsGetter) (map[string]rest.Storage, error) {
	base := strategy{ObjectTyper: customers.Scheme, NameGenerator: names.SimpleNameGenerator}
	providers := newStore(kinds.Providers, providerStrategy{strategy: base, providers: p}, &tenantplane.ProviderList{}, computed.Table[*tenantplane.Provider]{
		Columns: []string{"Home", "Offers", "Enrollment", "Projects"},
		Cells: func(p *tenantplane.Provider) []string {
			return []string{p.Spec.Home, strings.Join(p.Spec.Offers, ","), string(p.Spec.Enrollment), strconv.FormatInt(p.Status.Projects, 10)}
		},
	})
	enrollments := newStore(kinds.Enrollments, enrollmentStrategy{strategy: base, providers: p}, &tenantplane.EnrollmentList{}, computed.Table[*tenantplane.Enrollment]{
		Columns: []string{"Offers", "Pending Rules"},
		Cells: func(e *tenantplane.Enrollment) []string {
			return []string{strings.Join(e.Status.Offers, ","), strconv.Itoa(len(e.Status.Pending))}
		},
	})
	stored := &generic.StoreOptions{RESTOptions: options}
	all := map[string]rest.Storage{kinds.Providers.Resource: providers, kinds.Enrollments.Resource: enrollments, kinds.Offers.Resource: p.newOffers()}
	return all, errors.Join(providers.CompleteWithOptions(stored), enrollments.CompleteWithOptions(stored))
}

type wholeStrategy interface {
	rest.RESTCreateStrategy
	rest.RESTUpdateStrategy
	rest.ResetFieldsStrategy
}

func newStore[T any, P interface {
	*T
	computed.Object
}](resource schema.GroupResource, strategy wholeStrategy, list runtime.Object, table computed.Table[P]) *registry.Store {
	return &registry.Store{
		NewFunc: func() runtime.Object { return P(new(T)) }, NewListFunc: list.DeepCopyObject,
		DefaultQualifiedResource:  resource,
		SingularQualifiedResource: schema.GroupResource{Group: resource.Group, Resource: strings.TrimSuffix(resource.Resource, "s")},
		CreateStrategy:            strategy, UpdateStrategy: strategy, DeleteStrategy: strategy, ResetFieldsStrategy: strategy,
		TableConvertor: table,
	}
}

// strategy is what the two kinds have in common.
type strategy struct {
	runtime.ObjectTyper
	names.NameGenerator
}

func (strategy) NamespaceScoped() bool                                     { return false }
func (strategy) AllowCreateOnUpdate(context.Context) bool                  { return false }
func (strategy) AllowUnconditionalUpdate(context.Context) bool             { return false }
func (strategy) Canonicalize(runtime.Object)                               {}
func (strategy) WarningsOnCreate(context.Context, runtime.Object) []string { return nil }

func (strategy) WarningsOnUpdate(context.Context, runtime.Object, runtime.Object) []string {
	return nil
}

func (strategy) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set {
	return map[fieldpath.APIVersion]*fieldpath.Set{fieldpath.APIVersion(tenantplane.SchemeGroupVersion.String()): fieldpath.NewSet(fieldpath.MakePathOrDie("status"))}
}

// nextGeneration counts changes to a spec.
func nextGeneration[Spec any](old metav1.Object, before, after Spec) int64 {
	if equality.Semantic.DeepEqual(before, after) {
		return old.GetGeneration()
	}
	return old.GetGeneration() + 1
}

type providerStrategy struct {
	strategy

	providers *Providers
}

func (s providerStrategy) PrepareForCreate(ctx context.Context, obj runtime.Object) {
	provider := obj.(*tenantplane.Provider)
	provider.Generation, provider.Status = 1, tenantplane.ProviderStatus{NamingKey: rand.Text()}
	setDefaults(&provider.Spec)
	if home := scope.ForProject(provider.Spec.Home); home.IsProject() && home.Validate() == nil {
		if found, err := s.providers.Directory.Lookup(ctx, home); err == nil { // Validation refuses one that has no UID.
			provider.Status.HomeUID = found.UID
		}
	}
}

func (s providerStrategy) PrepareForUpdate(_ context.Context, obj, old runtime.Object) {
	provider, before := obj.(*tenantplane.Provider), old.(*tenantplane.Provider)
	setDefaults(&provider.Spec)
	provider.Generation = nextGeneration(before, before.Spec, provider.Spec)
	provider.Status = before.Status
	provider.Status.Projects = int64(len(s.providers.Source.Mirror.ProjectsIn(provider.Name)))
}

func setDefaults(spec *tenantplane.ProviderSpec) {
	spec.Enrollment = cmp.Or(spec.Enrollment, tenantplane.EnrollByConsent)
	for i, subject := range spec.Subjects {
		if subject.Kind != rbacv1.ServiceAccountKind {
			spec.Subjects[i].APIGroup = cmp.Or(subject.APIGroup, rbacv1.GroupName)
		}
	}
}

func (s providerStrategy) Validate(ctx context.Context, obj runtime.Object) field.ErrorList {
	provider := obj.(*tenantplane.Provider)
	return append(validateProvider(provider), s.providers.validateOffers(ctx, provider, nil)...)
}

func (s providerStrategy) ValidateUpdate(ctx context.Context, obj, old runtime.Object) field.ErrorList {
	provider, before := obj.(*tenantplane.Provider), old.(*tenantplane.Provider)
	if provider.Spec.Home != before.Spec.Home {
		return field.ErrorList{field.Invalid(field.NewPath("spec", "home"), provider.Spec.Home, "cannot be changed, since projects have enrolled with whoever owns it")}
	}
	if isAutomatic(before) && !isAutomatic(provider) && provider.Status.Projects > 0 {
		return field.ErrorList{field.Forbidden(field.NewPath("spec", "enrollment"),
			"its projects never consented, and would stay enrolled: first give it a projectSelector that matches none, and wait until it has no projects")}
	}
	return append(validateProvider(provider), s.providers.validateOffers(ctx, provider, before.Spec.Offers)...)
}

func (s providerStrategy) WarningsOnCreate(ctx context.Context, obj runtime.Object) []string {
	return s.providers.warningsOf(ctx, obj.(*tenantplane.Provider))
}

func (s providerStrategy) WarningsOnUpdate(ctx context.Context, obj, old runtime.Object) []string {
	if obj.(*tenantplane.Provider).Generation == old.(*tenantplane.Provider).Generation {
		return nil
	}
	return s.WarningsOnCreate(ctx, obj)
}

type enrollmentStrategy struct {
	strategy

	providers *Providers
}

// PrepareForCreate leaves the status empty if there is no such provider, and admission then refuses.
func (s enrollmentStrategy) PrepareForCreate(ctx context.Context, obj runtime.Object) {
	enrollment := obj.(*tenantplane.Enrollment)
	enrollment.Generation, enrollment.Status = 1, tenantplane.EnrollmentStatus{}
	if project := request.Tenant(ctx); project != nil {
		enrollment.Status.ProjectUID, enrollment.Status.Organization = project.UID, project.Organization
	}
	if s.providers.Named(ctx, enrollment.Name) == nil {
		_, _ = s.providers.Source.Mirror.CatchUp(ctx) // Another replica may have just made it.
	}
	provider := s.providers.Named(ctx, enrollment.Name)
	if provider == nil {
		return
	}
	if enrollment.Spec.Rules == nil || isAutomatic(provider) {
		enrollment.Spec.Rules = rulesOf(provider)
	}
	if len(validateRules(enrollment.Spec.Rules)) == 0 { // Comparing rules that are past the limits could take long.
		enrollment.Status = statusOf(enrollment, provider)
	}
}

func (s enrollmentStrategy) PrepareForUpdate(ctx context.Context, obj, old runtime.Object) {
	enrollment, before := obj.(*tenantplane.Enrollment), old.(*tenantplane.Enrollment)
	enrollment.Status = before.Status
	if enrollment.Spec.Rules == nil {
		enrollment.Spec.Rules = before.Spec.Rules
	}
	if provider := s.providers.Named(ctx, enrollment.Name); provider != nil && provider.UID == before.Status.ProviderUID &&
		len(validateRules(enrollment.Spec.Rules)) == 0 {
		if isAutomatic(provider) && isOpenTo(request.Tenant(ctx), provider) {
			enrollment.Spec.Rules = rulesOf(provider)
		}
		enrollment.Status = statusOf(enrollment, provider)
	}
	enrollment.Generation = nextGeneration(before, before.Spec, enrollment.Spec)
}

// rulesOf returns a copy that is never nil.
func rulesOf(provider *tenantplane.Provider) []tenantplane.ProviderRule {
	return append([]tenantplane.ProviderRule{}, provider.Spec.DeepCopy().Rules...)
}

// statusOf keeps what the Enrollment's status says of its project.
func statusOf(enrollment *tenantplane.Enrollment, provider *tenantplane.Provider) tenantplane.EnrollmentStatus {
	status := enrollment.Status
	status.ProviderUID, status.Offers, status.Automatic = provider.UID, slices.Clone(provider.Spec.Offers), isAutomatic(provider)
	status.Pending = beyond(rulesOf(provider), enrollment.Spec.Rules)
	return status
}

func (enrollmentStrategy) Validate(_ context.Context, obj runtime.Object) field.ErrorList {
	return validateRules(obj.(*tenantplane.Enrollment).Spec.Rules)
}

func (s enrollmentStrategy) ValidateUpdate(ctx context.Context, obj, _ runtime.Object) field.ErrorList {
	return s.Validate(ctx, obj)
}
