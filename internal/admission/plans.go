package admission

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// checkPlanExists looks only at a label that has changed. Release 1 let the label name anything.
func (d Dependencies) checkPlanExists(ctx context.Context, c tenantChange) error {
	plan := c.object.GetLabels()[tenantplane.PlanLabel]
	if plan == "" || plan == c.old.GetLabels()[tenantplane.PlanLabel] {
		return nil
	}
	err := d.Directory.CheckPlanExists(ctx, plan)
	if apierrors.IsNotFound(err) {
		return apierrors.NewInvalid(c.GetKind().GroupKind(), nameOf(c), field.ErrorList{
			field.Invalid(field.NewPath("metadata", "labels").Key(tenantplane.PlanLabel), plan, "plan not found: `kubectl get plans` lists them"),
		})
	}
	return err
}

func (d Dependencies) keepPlansInUse(ctx context.Context, a admission.Attributes) error {
	if a.GetResource().GroupResource() != kinds.Plans || a.GetOperation() != admission.Delete {
		return nil
	}
	if err := d.Directory.CatchUp(ctx); err != nil {
		return err
	}
	users := d.Directory.AllProjects()
	for _, organization := range d.Directory.Organizations.All() {
		users = append(users, tenants.FromOrganization(organization))
	}
	users = slices.DeleteFunc(users, func(t *tenants.Tenant) bool { return t.Labels[tenantplane.PlanLabel] != nameOf(a) })
	if len(users) == 0 {
		return nil
	}
	return forbidden(a, fmt.Sprintf("the plan is in use, by %s and %d more: `kubectl get organizations,projects -l %s=%s` lists them",
		users[0].Scope, len(users)-1, tenantplane.PlanLabel, nameOf(a)))
}
