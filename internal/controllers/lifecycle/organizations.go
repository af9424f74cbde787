package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/controllers/deletion"
	"github.com/tenantplane/tenantplane/internal/controllers/fairqueue"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func (c Tenants) runOrganizations(ctx context.Context) {
	controllers.Loop[*resourcemanager.Organization]{
		Name: "organization", Informer: c.Directory.Organizations, Reconcile: c.reconcileOrganization,
		OwnerOf: ownerOfOrganization, WakeOn: c.wakeOrganizations,
		Needs: func(o *resourcemanager.Organization) bool {
			if controllers.IsDeleting(o) {
				return slices.Contains(o.Finalizers, tenants.OrganizationFinalizer)
			}
			return needsSetUp(tenants.FromOrganization(o))
		},
	}.Run(ctx)
}

// wakeOrganizations names an organization when its namespace goes, or one of its projects.
func (c Tenants) wakeOrganizations(ctx context.Context, wake func(name string)) {
	c.OnProgress(ctx, func(at keys.Location) {
		if organization, ok := tenants.OrganizationOf(at.Name); ok && at.Resource == kinds.Namespaces && at.Segment == keys.PlatformSegment {
			wake(organization)
		}
	})
	c.Directory.Projects.OnDelete(ctx, func(project *resourcemanager.Project) {
		if project != nil && project.Spec.OwnerRef.Name != "" {
			wake(project.Spec.OwnerRef.Name)
			return
		}
		// A Project that could not be read does not say whose it was.
		for _, organization := range c.Directory.Organizations.All() {
			wake(organization.Name)
		}
	})
}

func (c Tenants) reconcileOrganization(ctx context.Context, cached *resourcemanager.Organization) error {
	writer := c.organizationWriter(cached)
	if controllers.IsDeleting(cached) {
		return writer.cleanUp(ctx, func() ([]string, error) { return c.emptyOrganization(ctx, tenants.FromOrganization(cached)) })
	}
	return writer.setUp(ctx, func() error { return c.initializeOrganization(ctx, cached) })
}

func (c Tenants) organizationWriter(organization *resourcemanager.Organization) tenantWriter[*resourcemanager.Organization] {
	organization = organization.DeepCopy()
	return tenantWriter[*resourcemanager.Organization]{
		client:     c.Tenantplane.Organizations,
		object:     organization,
		conditions: &organization.Status.Conditions,
		finalizer:  tenants.OrganizationFinalizer, readyMessage: "the control plane is served",
		summarize: func(context.Context) (bool, error) { return summarizeOrganization(organization), nil },
	}
}

func (c Tenants) initializeOrganization(ctx context.Context, organization *resourcemanager.Organization) error {
	name, namespaces, rbac := tenants.Namespace(organization.Name), c.Platform.CoreV1().Namespaces(), c.Platform.RbacV1()
	_, err := namespaces.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		// A grant that raced the deletion of an earlier organization must not come back to life.
		err = c.deleteStrayGrants(ctx, name)
		if err == nil {
			_, err = namespaces.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
				Name: name, Labels: namespaceLabels(organization.Name),
			}}, metav1.CreateOptions{})
		}
	}
	creator := organization.Annotations[tenants.CreatorAnnotation]
	if err != nil || creator == "" {
		return err
	}
	_, err = rbac.RoleBindings(name).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: tenants.OwnerRole}, RoleRef: ownerRole, Subjects: userSubject(creator),
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// deleteStrayGrants fails while a finalizer keeps one.
func (c Tenants) deleteStrayGrants(ctx context.Context, namespace string) error {
	platform := scope.ForPlatform()
	holder := deletion.Holder{Scope: platform, Namespace: namespace, Key: c.Source.Mirror.Root.Prefix(kinds.Namespaces, platform, "") + namespace}
	left, outcome := c.Empty(ctx, holder, []resources.Resource{
		c.Resolver.AtPlatform(kinds.RoleBindings.WithVersion("v1")), c.Resolver.AtPlatform(kinds.Roles.WithVersion("v1")),
	})
	if controllers.IsWaiting(outcome) {
		return errors.New(deletion.WaitingFor(left...))
	}
	return outcome
}

// emptyOrganization deletes the namespace last, so that the owners can unblock their projects.
func (c Tenants) emptyOrganization(ctx context.Context, tenant *tenants.Tenant) (left []string, err error) {
	if err := c.SignUps.NoteDeletion(ctx, tenant); err != nil {
		return nil, err
	}
	organization := tenant.Name
	projects := c.Directory.ProjectsOf(organization)
	waiting := controllers.ErrWaiting
	if len(projects) == 0 {
		// Only storage can say that there are none. One that the informer lacks might come and go unheard.
		own := labels.Set{resourcemanager.OrganizationLabel: organization}
		stored, err := c.Tenantplane.Projects.List(ctx, metav1.ListOptions{LabelSelector: own.String()})
		if err != nil {
			return nil, err
		}
		for i := range stored.Items {
			projects, waiting = append(projects, tenants.FromProject(&stored.Items[i])), controllers.ErrPolling
		}
	}
	ends := time.Now().Add(deletion.Turn)
	for _, project := range projects {
		left = append(left, "project "+project.Name)
		if controllers.IsDeleting(project) {
			continue
		}
		err = errors.Join(err, clients.IgnoreNotFound(c.Tenantplane.Projects.Delete(ctx, project.Name, deletion.Exactly(project))))
		if err == nil && time.Now().After(ends) {
			return nil, controllers.ErrUnfinished
		}
	}
	if len(left) > 0 {
		slices.Sort(left)
		return left, cmp.Or(err, waiting)
	}
	namespace, err := c.Platform.CoreV1().Namespaces().Get(ctx, tenants.Namespace(organization), metav1.GetOptions{})
	if err != nil {
		return nil, clients.IgnoreNotFound(err)
	}
	if !controllers.IsDeleting(namespace) {
		if err := c.HeldNames.HoldOrganization(ctx, tenant); err != nil {
			return nil, err
		}
		err = c.Platform.CoreV1().Namespaces().Delete(ctx, namespace.Name, deletion.Exactly(namespace))
	}
	return []string{"namespace " + namespace.Name}, cmp.Or(err, controllers.ErrWaiting)
}

func ownerOfOrganization(organization *resourcemanager.Organization) fairqueue.Owner {
	return fairqueue.Owner{Group: organization.Name}
}

func namespaceLabels(organization string) labels.Set {
	return labels.Set{
		resourcemanager.OrganizationLabel:           organization,
		resourcemanager.GroupName + "/organization": organization,
		resourcemanager.GroupName + "/type":         "organization",
	}
}

func summarizeOrganization(organization *resourcemanager.Organization) (changed bool) {
	before := organization.Status.State
	organization.Status.State = tenants.FromOrganization(organization).Phase.State(false)
	return organization.Status.State != before
}
