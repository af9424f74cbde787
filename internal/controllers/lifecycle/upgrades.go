package lifecycle

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/controllers/fairqueue"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// An upgrade gives a tenant that an earlier release stored something that it lacks. Each is safe to run again, and none holds up the start.
// Until the first has run, tenants.PhaseOf takes Ready in place of the record. Package datadir upgrades the data directory before the start.
type upgrade struct {
	of    scope.Type
	isDue func(context.Context, *tenants.Tenant) bool
	apply func(context.Context, *tenants.Tenant) error
}

// upgrades is the table, in order. All are for release 1. A tenant gets each only once it has those before it.
func (c Tenants) upgrades() []upgrade {
	return []upgrade{
		{of: scope.Organization, isDue: needsRecord, apply: c.addRecord},
		{of: scope.Project, isDue: needsRecord, apply: c.addRecord},
		{of: scope.Organization, isDue: c.lacksNamespaceLabels, apply: c.labelNamespace},
		{of: scope.Organization, isDue: c.lacksState, apply: c.addState},
		// Admission adds the reference to any write, and this one changes nothing itself.
		{of: scope.Project, isDue: c.lacksOwner, apply: c.addRecord},
	}
}

func (c Tenants) runOrganizationUpgrades(ctx context.Context) {
	runUpgrades(ctx, "organization-upgrade", c.upgrades(), c.Directory.Organizations, tenants.FromOrganization, ownerOfOrganization)
}

func (c Tenants) runProjectUpgrades(ctx context.Context) {
	runUpgrades(ctx, "project-upgrade", c.upgrades(), c.Directory.Projects, tenants.FromProject, controllers.OwnerOfProject)
}

func runUpgrades[T clients.Object](
	ctx context.Context, name string, table []upgrade, informer clients.Informer[T], asTenant func(T) *tenants.Tenant, ownerOf func(T) fairqueue.Owner,
) {
	firstDue := func(tenant *tenants.Tenant) int {
		return slices.IndexFunc(table, func(u upgrade) bool {
			return u.of == tenant.Scope.Type && tenant.Phase == tenants.Active && u.isDue(ctx, tenant)
		})
	}
	controllers.Loop[T]{
		Name: name, Informer: informer, OwnerOf: ownerOf,
		Needs: func(object T) bool { return firstDue(asTenant(object)) >= 0 },
		Reconcile: func(ctx context.Context, object T) error {
			if due := firstDue(asTenant(object)); due >= 0 {
				return cmp.Or(table[due].apply(ctx, asTenant(object)), controllers.ErrPolling)
			}
			return nil
		},
	}.Run(ctx)
}

func needsRecord(_ context.Context, tenant *tenants.Tenant) bool { return !tenants.IsRecorded(tenant) }

func (c Tenants) addRecord(ctx context.Context, tenant *tenants.Tenant) error {
	patch := clients.MetadataPatch{ResourceVersion: tenant.ResourceVersion, Annotations: map[string]string{tenants.InitializedAnnotation: string(tenant.UID)}}
	_, err := c.Client.Resource(tenant.Resource().WithVersion(resourcemanager.SchemeGroupVersion.Version)).
		Patch(controllers.AtPlatform(ctx), tenant.Name, types.MergePatchType, patch.JSON(), metav1.PatchOptions{})
	return err
}

func (c Tenants) lacksNamespaceLabels(ctx context.Context, organization *tenants.Tenant) bool {
	namespace, err := objects.NewReader[corev1.Namespace](c.Source, kinds.Namespaces).Get(ctx, scope.ForPlatform(), "", tenants.Namespace(organization.Name))
	return err == nil && !namespaceLabels(organization.Name).AsSelectorPreValidated().Matches(labels.Set(namespace.Labels))
}

func (c Tenants) labelNamespace(ctx context.Context, organization *tenants.Tenant) error {
	patch := clients.MetadataPatch{Labels: namespaceLabels(organization.Name)}
	_, err := c.Platform.CoreV1().Namespaces().Patch(ctx, tenants.Namespace(organization.Name), types.MergePatchType, patch.JSON(), metav1.PatchOptions{})
	return err
}

func (c Tenants) lacksState(_ context.Context, tenant *tenants.Tenant) bool {
	organization, found := c.Directory.Organizations.Find(tenant.Name)
	return found && summarizeOrganization(organization.DeepCopy())
}

func (c Tenants) addState(ctx context.Context, tenant *tenants.Tenant) error {
	organization, err := c.Directory.Organizations.Get(tenant.Name)
	if err != nil {
		return err
	}
	return c.organizationWriter(organization).writeStatus(ctx, false)
}

func (c Tenants) lacksOwner(_ context.Context, project *tenants.Tenant) bool {
	organization, found := c.Directory.Organizations.Find(project.Organization)
	return found && (len(project.OwnerReferences) == 0 || project.OwnerReferences[0].UID != organization.UID)
}

// labelTemplates is apart from the table, since it runs once for a database and not for each tenant.
func (c Tenants) labelTemplates(ctx context.Context) {
	_ = wait.PollUntilContextCancel(ctx, 10*time.Second, true, func(ctx context.Context) (bool, error) { // It fails only when ctx ends.
		err := c.labelTemplatesOnce(ctx)
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot label the plans' templates yet")
		}
		return err == nil, nil
	})
}

// templatesLabelled is the ConfigMap that records that labelTemplatesOnce has run.
const templatesLabelled = "tenantplane-templates-labelled"

// labelTemplatesOnce labels the templates that release 2's plans name. It does so once for a database:
// later, a plan may name a project that nobody meant to be copied.
func (c Tenants) labelTemplatesOnce(ctx context.Context) error {
	records := c.Platform.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	if _, err := records.Get(ctx, templatesLabelled, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	plans, err := c.Tenantplane.Plans.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	label := clients.MetadataPatch{Labels: labels.Set{tenants.TemplateLabel: "true"}}
	for _, plan := range plans.Items {
		if plan.Spec.Template == "" {
			continue
		}
		switch _, err := c.Tenantplane.Projects.Patch(ctx, plan.Spec.Template, types.MergePatchType, label.JSON(), metav1.PatchOptions{}); {
		case err == nil:
			klog.FromContext(ctx).Info("Labelled a plan's template", "plan", plan.Name, "project", plan.Spec.Template)
		case !apierrors.IsNotFound(err):
			return err
		}
	}
	_, err = records.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: templatesLabelled}}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
