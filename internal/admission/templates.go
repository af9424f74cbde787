package admission

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"

	"github.com/tenantplane/tenantplane/internal/tenants"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// planNaming returns a plan whose template has this name, or nothing.
func (d Dependencies) planNaming(project string) string {
	for _, plan := range d.Directory.Plans.All() {
		if plan.Spec.Template == project {
			return plan.Name
		}
	}
	return ""
}

// checkNotATemplate keeps a tenant from taking the name of a template that is missing.
func (d Dependencies) checkNotATemplate(ctx context.Context, c tenantChange) error {
	if d.planNaming(nameOf(c)) != "" && !d.hasPlatformGrant(ctx, c) && d.Directory.Cached(c.scope()) == nil {
		return forbidden(c, "this name is kept for the platform: "+tenants.ChooseAnother)
	}
	return nil
}

// checkPlansTemplate catches the slip of naming a customer's project. One that does not exist yet is checked when it is copied.
func (d Dependencies) checkPlansTemplate(ctx context.Context, a admission.Attributes) error {
	plan, _ := a.GetObject().(*tenantplane.Plan)
	if old, _ := a.GetOldObject().(*tenantplane.Plan); plan == nil || plan.Spec.Template == "" || old != nil && old.Spec.Template == plan.Spec.Template {
		return nil
	}
	if err := d.Directory.CatchUp(ctx); err != nil {
		return err
	}
	if project := d.Directory.Cached(scope.ForProject(plan.Spec.Template)); project == nil || project.IsTemplate() {
		return nil
	}
	return apierrors.NewInvalid(a.GetKind().GroupKind(), plan.Name, field.ErrorList{field.Invalid(field.NewPath("spec", "template"), plan.Spec.Template,
		fmt.Sprintf("its objects and Secrets would be copied into every new project: if that is meant, label the project %s=true", tenants.TemplateLabel))})
}

// keepTemplatesInUse refuses whatever would leave a plan's new projects with nothing to start from.
func (d Dependencies) keepTemplatesInUse(_ context.Context, a admission.Attributes) error {
	c, ok := asTenantChange(a)
	if !ok || tenants.IsServer(a.GetUserInfo()) {
		return nil
	}
	var going []string
	switch {
	case c.isProject && c.old.GetLabels()[tenants.TemplateLabel] == "true" && c.object.GetLabels()[tenants.TemplateLabel] != "true":
		going = append(going, nameOf(c))
	case !c.isProject && a.GetOperation() == admission.Delete:
		for _, project := range d.Directory.ProjectsOf(nameOf(c)) {
			if project.IsTemplate() {
				going = append(going, project.Name)
			}
		}
	}
	for _, project := range going {
		if plan := d.planNaming(project); plan != "" {
			return forbidden(a, fmt.Sprintf("project %s is the template of the plan %s: change that plan first", project, plan))
		}
	}
	return nil
}
