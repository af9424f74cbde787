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

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
)

func (c *Controllers) runOrganizations(ctx context.Context) {
	loop[*resourcemanager.Organization]{
		name: "organization", informer: c.Directory.Organizations, reconcile: c.reconcileOrganization,
		ownerOf: ownerOfOrganization, wakeOn: c.wakeOrganizations,
		needs: func(o *resourcemanager.Organization) bool {
			if isDeleting(o) {
				return slices.Contains(o.Finalizers, tenants.OrganizationFinalizer)
			}
			return needsSetUp(tenants.FromOrganization(o))
		},
	}.run(ctx)
}

// wakeOrganizations names an organization when its namespace goes, or one of its projects.
func (c *Controllers) wakeOrganizations(ctx context.Context, wake func(name string)) {
	c.onProgress(ctx, func(at keys.Location) {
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

func (c *Controllers) reconcileOrganization(ctx context.Context, cached *resourcemanager.Organization) error {
	writer := c.organizationWriter(cached)
	if isDeleting(cached) {
		return writer.cleanUp(ctx, func() (string, error) { return c.emptyOrganization(ctx, tenants.FromOrganization(cached)) })
	}
	return writer.setUp(ctx, func() error { return c.initializeOrganization(ctx, cached) })
}

func (c *Controllers) organizationWriter(organization *resourcemanager.Organization) tenantWriter[*resourcemanager.Organization] {
	organization = organization.DeepCopy()
	return tenantWriter[*resourcemanager.Organization]{
		client:     c.Tenantplane.Organizations,
		object:     organization,
		conditions: &organization.Status.Conditions,
		finalizer:  tenants.OrganizationFinalizer, readyMessage: "the control plane is served",
		summarize: func(context.Context) (bool, error) { return summarizeOrganization(organization), nil },
	}
}

func (c *Controllers) initializeOrganization(ctx context.Context, organization *resourcemanager.Organization) error {
	name, namespaces, rbac := tenants.Namespace(organization.Name), c.Platform.CoreV1().Namespaces(), c.Platform.RbacV1()
	_, err := namespaces.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		// A grant that raced the deletion of an earlier organization must not come back to life.
		err = errors.Join(
			rbac.RoleBindings(name).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
			rbac.Roles(name).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
			c.checkNoBindings(ctx, name))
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
	return ignore(apierrors.IsAlreadyExists, err)
}

// checkNoBindings finds a binding that a finalizer has kept.
func (c *Controllers) checkNoBindings(ctx context.Context, namespace string) error {
	bindings, err := c.Platform.RbacV1().RoleBindings(namespace).List(ctx, metav1.ListOptions{})
	if err == nil && len(bindings.Items) > 0 {
		return errors.New(describeWait([]string{describeBlocker(kinds.RoleBindings.String(), &bindings.Items[0])}))
	}
	return err
}

// emptyOrganization deletes the namespace last, so that the owners can unblock their projects.
func (c *Controllers) emptyOrganization(ctx context.Context, tenant *tenants.Tenant) (waitingFor string, err error) {
	organization := tenant.Name
	projects := c.Directory.ProjectsOf(organization)
	waiting := errWaiting
	if len(projects) == 0 {
		// Only storage can say that there are none. One that the informer lacks might come and go unheard.
		own := labels.Set{resourcemanager.OrganizationLabel: organization}
		stored, err := c.Tenantplane.Projects.List(ctx, metav1.ListOptions{LabelSelector: own.String()})
		if err != nil {
			return "", err
		}
		for i := range stored.Items {
			projects, waiting = append(projects, tenants.FromProject(&stored.Items[i])), errPolling
		}
	}
	var blockers []string
	ends := time.Now().Add(deletionTurn)
	for _, project := range projects {
		blockers = append(blockers, "project "+project.Name)
		if isDeleting(project) {
			continue
		}
		err = errors.Join(err, ignore(apierrors.IsNotFound, c.Tenantplane.Projects.Delete(ctx, project.Name, deleteExactly(project))))
		if err == nil && time.Now().After(ends) {
			return "", errUnfinished
		}
	}
	if len(blockers) > 0 {
		slices.Sort(blockers)
		return describeWait(blockers), cmp.Or(err, waiting)
	}
	namespace, err := c.Platform.CoreV1().Namespaces().Get(ctx, tenants.Namespace(organization), metav1.GetOptions{})
	if err != nil {
		return "", ignore(apierrors.IsNotFound, err)
	}
	if !isDeleting(namespace) {
		if err := c.HeldNames.HoldOrganization(ctx, tenant); err != nil {
			return "", err
		}
		err = c.Platform.CoreV1().Namespaces().Delete(ctx, namespace.Name, deleteExactly(namespace))
	}
	return describeWait([]string{"namespace " + namespace.Name}), cmp.Or(err, errWaiting)
}
