package providers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/warning"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/tenants"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Plugin admits Enrollments, and tells a provider's dry run what storage would.
type Plugin struct {
	*Providers

	Authorizer *auth.Authorizer
	RBAC       *auth.RBAC
}

// Handles takes every operation.
func (Plugin) Handles(admission.Operation) bool { return true }

// Validate sees the object as it would be stored.
func (p Plugin) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	refusal, name := cmp.Or(checkDryRun(ctx, a), p.checkNewOwners(ctx, a)), a.GetName()
	p.warnOfLostHome(ctx, a)
	enrollment, _ := a.GetObject().(*tenantplane.Enrollment)
	old, _ := a.GetOldObject().(*tenantplane.Enrollment)
	switch {
	case enrollment != nil:
		refusal = p.checkAcceptance(ctx, enrollment, old)
	case old != nil:
		options, _ := a.GetOperationOptions().(*metav1.DeleteOptions)
		refusal, name = p.checkLeaving(ctx, old, options != nil && options.GracePeriodSeconds != nil && *options.GracePeriodSeconds == 0), old.Name
	}
	if refusal != nil {
		return apierrors.NewForbidden(a.GetResource().GroupResource(), name, refusal)
	}
	return nil
}

func checkDryRun(ctx context.Context, a admission.Attributes) error {
	object, hasObject := a.GetObject().(metav1.Object)
	pass := request.PassOf(ctx)
	if !a.IsDryRun() || !hasObject || a.GetSubresource() != "" || pass == nil || pass.Filter() == nil || pass.Filter()(object.GetLabels(), a.GetOperation() == admission.Create) {
		return nil
	}
	return errors.New(storage.GuestsRule + ", and this would not be one")
}

// checkNewOwners is needed because the garbage collector deletes an object whose owner does not exist.
func (p Plugin) checkNewOwners(ctx context.Context, a admission.Attributes) error {
	object, isChange := a.GetObject().(metav1.Object)
	old, hasOld := a.GetOldObject().(metav1.Object)
	if !isChange || !hasOld || request.PassOf(ctx) == nil || !mayDoom(old.GetOwnerReferences(), object.GetOwnerReferences()) {
		return nil
	}
	deleting := request.Attributes(ctx)
	deleting.Verb, deleting.Subresource = "delete", ""
	if decision, _, _ := p.Authorizer.Authorize(ctx, deleting); decision != authorizer.DecisionAllow {
		return errors.New("a provider may change an object's owners only if it may delete the object")
	}
	return nil
}

// mayDoom is false for a change that leaves an object with the same owners, or none.
func mayDoom(before, after []metav1.OwnerReference) bool {
	return len(after) > 0 && !slices.EqualFunc(before, after, func(a, b metav1.OwnerReference) bool {
		return a.UID == b.UID && a.Name == b.Name && a.Kind == b.Kind && a.APIVersion == b.APIVersion
	})
}

func (p Plugin) warnOfLostHome(ctx context.Context, a admission.Attributes) {
	if a.GetOperation() != admission.Delete || a.GetResource().GroupResource() != kinds.Projects {
		return
	}
	for _, provider := range p.All(ctx) {
		if p.isHome(scope.ForProject(a.GetName()), provider) {
			warning.AddWarning(ctx, "", fmt.Sprintf("this is the home of the provider %s, which stops serving its %d projects", provider.Name, provider.Status.Projects))
		}
	}
}

var errAutomatic = errors.New("the platform enrolls every project with this provider, and only its operators can change that")

// checkAcceptance takes no old Enrollment for a new one.
func (p Plugin) checkAcceptance(ctx context.Context, enrollment, old *tenantplane.Enrollment) error {
	project, provider := request.Tenant(ctx), p.Named(ctx, enrollment.Name)
	var accepted []tenantplane.ProviderRule
	if old != nil {
		accepted = old.Spec.Rules
	}
	switch {
	case !request.Scope(ctx).IsProject():
		return errors.New("an Enrollment belongs in a project")
	case old == nil && (provider == nil || provider.UID != enrollment.Status.ProviderUID || !p.takesNew(project, provider)):
		// A project is not told of the providers that are closed to it.
		return fmt.Errorf("no provider of that name is open to %s: `kubectl project providers` lists those that are", project.Scope)
	case tenants.IsMaster(request.Caller(ctx)), old != nil && (!enrollment.Status.Automatic || old.DeletionTimestamp != nil) &&
		equality.Semantic.DeepEqual(accepted, enrollment.Spec.Rules):
		return nil
	case enrollment.Status.Automatic && !p.hasPlatformGrant(ctx):
		return errAutomatic
	}
	if old != nil && provider != nil {
		if err := p.checkNothingStranded(project.Scope, provider, old.Spec.Rules, enrollment.Spec.Rules); err != nil {
			return err
		}
	}
	mayEscalate, _, _ := p.Authorizer.Authorize(ctx, authorizer.AttributesRecord{
		User: request.Caller(ctx), Verb: "escalate", ResourceRequest: true,
		APIGroup: kinds.Enrollments.Group, APIVersion: "*", Resource: kinds.Enrollments.Resource, Name: enrollment.Name,
	})
	if mayEscalate == authorizer.DecisionAllow {
		return nil
	}
	return p.RBAC.CheckHolds(ctx, policyRulesOf(beyond(enrollment.Spec.Rules, accepted)))
}

func (p Plugin) hasPlatformGrant(ctx context.Context) bool {
	return p.Authorizer.HasPlatformGrant(ctx, request.Caller(ctx), request.Info(ctx).Verb, kinds.Enrollments, request.Info(ctx).Name)
}

// checkLeaving lets a project that insists leave, since it must always be able to shut a provider out.
func (p Plugin) checkLeaving(ctx context.Context, enrollment *tenantplane.Enrollment, insists bool) error {
	project, provider := request.Tenant(ctx), p.Named(ctx, enrollment.Name)
	switch {
	case project == nil, provider == nil, provider.UID != enrollment.Status.ProviderUID, project.Phase.IsDeleting() && tenants.IsServer(request.Caller(ctx)):
		return nil
	case isAutomatic(provider) && !p.hasPlatformGrant(ctx):
		return errAutomatic
	case insists:
		return nil
	}
	if _, err := p.Source.Mirror.CatchUp(ctx); err != nil {
		return err
	}
	var held []string
	for resource, amount := range p.heldOf(project.Scope, provider.Spec.Offers...) {
		held = append(held, fmt.Sprintf("%d %s", amount.Objects, resource))
	}
	if len(held) == 0 {
		return nil
	}
	slices.Sort(held)
	return fmt.Errorf("%s holds %s. The provider would take those for deleted, and may destroy what it has made for them: delete them first or, to leave all the same, add --force",
		project.Scope, strings.Join(held, ", "))
}

// checkNothingStranded keeps a change of the rules from doing what checkLeaving refuses.
func (p Plugin) checkNothingStranded(project scope.Scope, provider *tenantplane.Provider, before, after []tenantplane.ProviderRule) error {
	for resource := range p.heldOf(project, provider.Spec.Offers...) {
		watching := authorizer.AttributesRecord{Verb: "watch", ResourceRequest: true, APIGroup: resource.Group, Resource: resource.Resource}
		had, has := sightOf(watching, provider.Spec.Rules, before), sightOf(watching, provider.Spec.Rules, after)
		if len(had) > 0 && !has.IsWhole() && !has.Equal(had) && !has.Equal(sightOf(watching, provider.Spec.Rules, provider.Spec.Rules)) {
			return fmt.Errorf("%s holds %s, which the provider would no longer see, and would take for deleted: delete them first", project, resource)
		}
	}
	return nil
}
