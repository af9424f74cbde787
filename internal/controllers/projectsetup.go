package controllers

import (
	"context"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// runProjectSetup has a queue of its own, so that no large deletion delays a new project.
func (c *Controllers) runProjectSetup(ctx context.Context) {
	loop[*resourcemanager.Project]{
		name: "project-setup", informer: c.Directory.Projects, reconcile: c.setUpProject,
		needs: func(p *resourcemanager.Project) bool { return !isDeleting(p) && !tenants.IsReady(p.Status.Conditions) },
	}.run(ctx)
}

func (c *Controllers) projectWriter(project *resourcemanager.Project) tenantWriter[*resourcemanager.Project] {
	project = project.DeepCopy()
	return tenantWriter[*resourcemanager.Project]{
		client:     c.Own.Projects,
		object:     project,
		conditions: &project.Status.Conditions,
		finalizer:  tenants.ProjectFinalizer,
	}
}

func (c *Controllers) setUpProject(ctx context.Context, project *resourcemanager.Project) error {
	organization, err := c.Directory.Lookup(ctx, scope.ForOrganization(project.Spec.OwnerRef.Name))
	if apierrors.IsNotFound(err) || err == nil && organization.Terminating() {
		// Its creation raced the organization's deletion. Left alone, it would fall to the name's next owner.
		return c.Own.Projects.Delete(ctx, project.Name, deleteExactly(project))
	}
	if err != nil {
		return err
	}
	// Nothing is served until Ready, so whatever is here is from an earlier project or an earlier attempt.
	if err := c.purge(ctx, project); err != nil {
		return err
	}
	return c.projectWriter(project).setUp(ctx, func() error {
		inProject := scope.WithScope(ctx, scope.ForProject(project.Name))
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceDefault}}
		if _, err := c.Routed.CoreV1().Namespaces().Create(inProject, namespace, metav1.CreateOptions{}); err != nil {
			return err
		}
		creator := project.Annotations[tenants.CreatorAnnotation]
		if creator == "" {
			return nil
		}
		_, err := c.Routed.RbacV1().ClusterRoleBindings().Create(inProject, &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: tenants.OwnerRole}, RoleRef: ownerRole, Subjects: userSubject(auth.NameInProject(creator)),
		}, metav1.CreateOptions{})
		return err
	})
}

func (c *Controllers) purge(ctx context.Context, project *resourcemanager.Project) error {
	revision, err := strconv.ParseInt(project.ResourceVersion, 10, 64)
	if err != nil {
		return err
	}
	return c.Usage.Purge(ctx, project.Name, revision)
}
