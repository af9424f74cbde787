package admission

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	maxProjectName      = 55
	maxOrganizationName = 50
	// maxTenantBytes is small because every replica holds every Project, and no other limit counts them.
	maxTenantBytes = 32 << 10
)

var ownerPath = field.NewPath("spec", "ownerRef", "name")

// validateTenant checks the invariants of an Organization or a Project, after any webhook.
func (d Dependencies) validateTenant(ctx context.Context, a admission.Attributes) error {
	c, ok := asTenantChange(a)
	switch {
	case !ok:
		return nil
	case a.GetOperation() == admission.Delete:
		d.Directory.NoteDeletion(c.scope())
		return nil
	case tenants.IsServer(a.GetUserInfo()) && a.GetOperation() == admission.Update:
		return nil
	case a.GetSubresource() != "":
		return forbidden(a, "only the server writes this status")
	case !slices.Contains(c.object.GetFinalizers(), c.finalizer()) && (a.GetOperation() == admission.Create || slices.Contains(c.old.GetFinalizers(), c.finalizer())):
		return forbidden(a, fmt.Sprintf("only the server removes the finalizer %s, once everything inside is gone", c.finalizer()))
	}
	if errs := validateFields(ctx, c); len(errs) > 0 {
		return apierrors.NewInvalid(a.GetKind().GroupKind(), nameOf(a), errs)
	}
	if err := d.checkPlanExists(ctx, c); err != nil {
		return err
	}
	if c.isProject && a.GetOperation() == admission.Create {
		if err := cmp.Or(d.checkNotATemplate(ctx, c), d.checkOrganization(ctx, c)); err != nil {
			return err
		}
	}
	return d.checkViewLimit(c)
}

// validateFields stays out of the CRDs' schemas. A tenant's name is part of its keys, and its
// owner decides who may enter, so neither may rest on a definition that an operator can edit.
func validateFields(ctx context.Context, c tenantChange) (errs field.ErrorList) {
	metadata, name, maxName := field.NewPath("metadata"), c.object.GetName(), c.maxName()
	if len(name) > maxName {
		errs = append(errs, field.TooLong(metadata.Child("name"), name, maxName))
	} else if problems := content.IsDNS1123Label(name); len(problems) > 0 {
		errs = append(errs, field.Invalid(metadata.Child("name"), name, problems[0]))
	}
	if encoded, err := c.object.MarshalJSON(); err != nil || len(encoded) > maxTenantBytes {
		errs = append(errs, field.TooLong(metadata, "", maxTenantBytes))
	}
	if err := limits.ValidateAnnotations(c.old.GetAnnotations(), c.object.GetAnnotations()); err != nil {
		errs = append(errs, field.Invalid(metadata.Child("annotations"), field.OmitValueType{}, err.Error()))
	}
	if !c.isProject {
		return errs
	}
	s := request.Scope(ctx)
	switch owner, label := ownerOf(c.object), c.object.GetLabels()[resourcemanager.OrganizationLabel]; {
	case owner == "":
		errs = append(errs, field.Required(ownerPath, "name the project's organization, or use that organization's URL"))
	case c.GetOperation() == admission.Update && owner != ownerOf(c.old), s.Type == scope.Organization && owner != s.Name:
		errs = append(errs, field.Invalid(ownerPath, owner, "field is immutable"))
	case label != owner:
		errs = append(errs, field.Invalid(metadata.Child("labels").Key(resourcemanager.OrganizationLabel), label, "field is immutable"))
	}
	return errs
}

func (d Dependencies) checkOrganization(ctx context.Context, c tenantChange) error {
	owner := scope.ForOrganization(ownerOf(c.object))
	organization, err := d.Directory.Lookup(ctx, owner)
	switch {
	case apierrors.IsNotFound(err) || owner.Validate() != nil:
		return apierrors.NewInvalid(c.GetKind().GroupKind(), nameOf(c), field.ErrorList{field.NotFound(ownerPath, owner.Name)})
	case err != nil:
		return err
	case organization.Phase.IsDeleting():
		return forbidden(c, fmt.Sprintf("%s is being deleted, and takes no new projects", owner))
	}
	if err := d.CheckInGoodStanding(ctx, owner.Name); err != nil && !d.hasPlatformGrant(ctx, c) {
		return admission.NewForbidden(c, err)
	}
	return nil
}

// checkViewLimit counts the views that there would be, if the change gives any project another.
func (d Dependencies) checkViewLimit(c tenantChange) error {
	before, after := c.old.GetLabels(), c.object.GetLabels()
	if maps.Equal(before, after) {
		return nil
	}
	resolver, changed := d.Policy.Resolver(), map[string]labels.Set{}
	note := func(project string, before, after labels.Set) {
		if s := scope.ForProject(project); resolver.View(s, before) != resolver.View(s, after) {
			changed[project] = after
		}
	}
	if c.isProject {
		var inherited labels.Set
		if organization := d.Directory.Cached(scope.ForOrganization(ownerOf(c.object))); organization != nil {
			inherited = organization.Labels
		}
		if c.GetOperation() == admission.Update {
			before = tenants.Inherit(before, inherited)
		}
		note(nameOf(c), before, tenants.Inherit(after, inherited))
	} else {
		for _, project := range d.Directory.ProjectsOf(nameOf(c)) {
			note(project.Name, tenants.Inherit(project.Labels, before), tenants.Inherit(project.Labels, after))
		}
	}
	if len(changed) == 0 {
		return nil
	}
	err := d.Policy.Set().CheckLimits(func() []labels.Set {
		all := slices.Collect(maps.Values(changed))
		for _, project := range d.Directory.AllProjects() {
			if _, isChanged := changed[project.Name]; !isChanged {
				all = append(all, project.EffectiveLabels())
			}
		}
		return all
	})
	if err != nil {
		return admission.NewForbidden(c, err)
	}
	return nil
}
