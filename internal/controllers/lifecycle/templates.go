package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/transfer"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// maxTemplateBytes bounds what each worker holds in memory.
const maxTemplateBytes = 16 << 20

// templateOf reads the mirror, and not the informers, so that a plan or a label that was written just before the project counts.
func (c Tenants) templateOf(ctx context.Context, project *resourcemanager.Project) (string, error) {
	platform := scope.ForPlatform()
	organization, err := objects.NewReader[resourcemanager.Organization](c.Source, kinds.Organizations).Get(ctx, platform, "", project.Spec.OwnerRef.Name)
	if err != nil {
		return "", err
	}
	name := cmp.Or(project.Labels[tenantplane.PlanLabel], organization.Labels[tenantplane.PlanLabel])
	if name == "" {
		return "", nil
	}
	plan, err := objects.NewReader[tenantplane.Plan](c.Source, kinds.Plans).Get(ctx, platform, "", name)
	if err != nil {
		return "", clients.IgnoreNotFound(err)
	}
	return plan.Spec.Template, nil
}

// applyTemplate is part of a project's set-up, which starts from nothing after a crash.
func (c Tenants) applyTemplate(ctx context.Context, project *resourcemanager.Project) error {
	template, err := c.templateOf(ctx, project)
	if err != nil || template == "" || template == project.Name {
		return err
	}
	if err := c.copyTemplate(ctx, scope.ForProject(template), scope.ForProject(project.Name)); err != nil {
		// Each attempt copies the whole template.
		return controllers.CostlyError{Err: fmt.Errorf("cannot apply the template %s: %w", template, err)}
	}
	return nil
}

func (c Tenants) copyTemplate(ctx context.Context, template, project scope.Scope) error {
	switch tenant := c.Directory.Cached(template); {
	case tenant == nil || tenant.Phase != tenants.Active:
		return errors.New("that project is not found, or is not ready")
	case !tenant.IsTemplate():
		return fmt.Errorf("that project lacks the label %s=true", tenants.TemplateLabel)
	}
	platform, err := transfer.NewClient(c.Loopback)
	if err != nil {
		return err
	}
	snapshot := transfer.NewSnapshotInMemory(maxTemplateBytes)
	manifest, err := transfer.Export(ctx, platform.In(template), transfer.ExportOptions{}, snapshot)
	if err != nil {
		return err
	}
	snapshot.Manifest = manifest
	// Only a backend can still hold something, from an earlier attempt.
	checked, err := transfer.Check(ctx, snapshot, platform.In(project), transfer.ImportOptions{Overwrite: true, Creator: transfer.SkipCreator})
	if err != nil {
		return err
	}
	return checked.Write(ctx)
}
