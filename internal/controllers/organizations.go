package controllers

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
)

func (c *Controllers) runOrganizations(ctx context.Context) {
	loop[*resourcemanager.Organization]{
		name: "organization", informer: c.Directory.Organizations, reconcile: c.reconcileOrganization,
		needs: func(o *resourcemanager.Organization) bool {
			if isDeleting(o) {
				return slices.Contains(o.Finalizers, tenants.OrganizationFinalizer)
			}
			return needsSetUp(tenants.FromOrganization(o))
		},
	}.run(ctx)
}

func (c *Controllers) reconcileOrganization(ctx context.Context, cached *resourcemanager.Organization) error {
	writer := c.organizationWriter(cached)
	if isDeleting(cached) {
		return writer.cleanUp(ctx, func() (string, error) { return c.emptyOrganization(ctx, cached.Name) })
	}
	return writer.setUp(ctx, func() error { return c.initializeOrganization(ctx, cached) })
}

func (c *Controllers) organizationWriter(organization *resourcemanager.Organization) tenantWriter[*resourcemanager.Organization] {
	organization = organization.DeepCopy()
	return tenantWriter[*resourcemanager.Organization]{
		client:     c.Own.Organizations,
		object:     organization,
		conditions: &organization.Status.Conditions,
		finalizer:  tenants.OrganizationFinalizer,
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
				Name: name, Labels: labels.Set{resourcemanager.OrganizationLabel: organization.Name},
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
func (c *Controllers) emptyOrganization(ctx context.Context, organization string) (waitingFor string, err error) {
	own := labels.Set{resourcemanager.OrganizationLabel: organization}
	projects, err := c.Own.Projects.List(ctx, metav1.ListOptions{LabelSelector: own.String()})
	if err != nil {
		return "", err
	}
	var blockers []string
	for i := range projects.Items {
		project := &projects.Items[i]
		blockers = append(blockers, "project "+project.Name)
		if !isDeleting(project) {
			err = errors.Join(err, ignore(apierrors.IsNotFound, c.Own.Projects.Delete(ctx, project.Name, deleteExactly(project))))
		}
	}
	if len(blockers) > 0 {
		return describeWait(blockers), err
	}
	namespace, err := c.Platform.CoreV1().Namespaces().Get(ctx, tenants.Namespace(organization), metav1.GetOptions{})
	if err != nil {
		return "", ignore(apierrors.IsNotFound, err)
	}
	if !isDeleting(namespace) {
		err = c.Platform.CoreV1().Namespaces().Delete(ctx, namespace.Name, deleteExactly(namespace))
	}
	return describeWait([]string{"namespace " + namespace.Name}), err
}
