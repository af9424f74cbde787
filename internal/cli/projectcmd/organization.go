package projectcmd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tenantplane/tenantplane/internal/transfer"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// fillOrganization fills f.to and its projects, and first checks them all, so that one run reports everything that stands in the way.
// grants is the snapshot of the organization itself, and fillGrants puts it in.
func (f filling) fillOrganization(grants *transfer.Snapshot, projects []string, fillProject func(f filling, name string) error, fillGrants func(filling) error) error {
	ctx := f.command.Context()
	exists, err := f.to.Exists(ctx)
	if err != nil {
		return err
	}
	organization := &resourcemanager.Organization{
		ObjectMeta: metav1.ObjectMeta{Name: f.to.Scope.Name, Labels: grants.Labels, Annotations: grants.Annotations},
		Spec:       ptr.Deref(grants.OrganizationSpec, resourcemanager.OrganizationSpec{}),
	}
	create := func(options metav1.CreateOptions) error {
		_, err := f.to.In(scope.ForPlatform()).Organizations.Create(ctx, organization, options)
		return err
	}
	fillProjects := func(f filling) (err error) {
		for _, name := range projects {
			if failure := fillProject(f, name); failure != nil {
				err = errors.Join(err, fmt.Errorf("project %s: %w", name, failure))
			}
		}
		return err
	}

	trial := f
	trial.dryRun, trial.isTrial, trial.lacksOrganization = true, !f.dryRun, !exists
	f.warn(grants.Notes...)
	if exists {
		err = fillGrants(trial)
	} else {
		err = f.tryCreate(&organization.ObjectMeta, create)
	}
	switch err := errors.Join(err, fillProjects(trial)); {
	case err != nil:
		return fmt.Errorf("%w\nNothing has been written", err)
	case f.dryRun && !exists:
		return say(f.command, "%s would be created. Its limits can be checked only once it exists.", f.to.Scope)
	case f.dryRun:
		return nil
	case !exists:
		if err := create(metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	// The grants come last, so that the members arrive when their projects are whole.
	if err := fillProjects(f); err != nil {
		return err
	}
	return fillGrants(f)
}

// checkNoStrangers keeps a customer out of another customer's organization or project that has the same name.
func checkNoStrangers(ctx context.Context, grants *transfer.Snapshot, to transfer.Client) error {
	if exists, err := to.Exists(ctx); !exists || err != nil {
		return err
	}
	strangers, err := transfer.Strangers(ctx, grants, to)
	if err == nil && len(strangers) > 0 {
		return fmt.Errorf("the target's %s may be another customer's: it gives a role to %s, and the source does not. If it is the same, take away those roles",
			to.Scope, strings.Join(strangers, ", "))
	}
	return err
}

// warnOfStrangers is for a project that the user has chosen. It says who else will be able to read what is put there.
func (f filling) warnOfStrangers(snapshot *transfer.Snapshot) {
	if !f.to.Scope.IsProject() {
		return
	}
	for _, place := range []scope.Scope{f.to.Scope, scope.ForOrganization(f.project.Spec.OwnerRef.Name)} {
		// It may not exist yet, and the caller need not be allowed to see its members.
		if strangers, _ := transfer.Strangers(f.command.Context(), snapshot, f.to.In(place)); len(strangers) > 0 {
			f.warn(fmt.Sprintf("%s gives a role to %s, who may then read what is copied", place, strings.Join(strangers, ", ")))
		}
	}
}
