package lifecycle

import (
	"context"
	"errors"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/controllers/deletion"
	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func (c Tenants) runProjectSetup(ctx context.Context) {
	controllers.Loop[*resourcemanager.Project]{
		Name: "project-setup", Informer: c.Directory.Projects, Reconcile: c.setUpProject, OwnerOf: controllers.OwnerOfProject,
		Needs: func(p *resourcemanager.Project) bool { return needsSetUp(tenants.FromProject(p)) },
	}.Run(ctx)
}

func (c Tenants) projectWriter(project *resourcemanager.Project) tenantWriter[*resourcemanager.Project] {
	project = project.DeepCopy()
	return tenantWriter[*resourcemanager.Project]{
		client:     c.Tenantplane.Projects,
		object:     project,
		conditions: &project.Status.Conditions,
		finalizer:  tenants.ProjectFinalizer, readyMessage: projectIsReady,
		summarize: func(ctx context.Context) (bool, error) { return c.summarizeProject(ctx, project) },
	}
}

func (c Tenants) setUpProject(ctx context.Context, project *resourcemanager.Project) error {
	if tenants.FromProject(project).Phase == tenants.Initializing {
		organization, err := c.Directory.Lookup(ctx, scope.ForOrganization(project.Spec.OwnerRef.Name))
		if apierrors.IsNotFound(err) || err == nil && organization.Phase.IsDeleting() {
			// Its creation raced the organization's deletion. Left alone, it would fall to the name's next owner.
			return c.Tenantplane.Projects.Delete(ctx, project.Name, deletion.Exactly(project))
		}
		if err != nil {
			return err
		}
		// It has never been served, so whatever is here is from an earlier project or an earlier attempt.
		if err := c.purge(ctx, project); err != nil {
			return err
		}
	}
	return c.projectWriter(project).setUp(ctx, func() error {
		if err := c.initializeProject(ctx, project); err != nil {
			return err
		}
		return c.applyTemplate(ctx, project)
	})
}

// initializeProject gives an empty project its default namespace and its owner.
func (c Tenants) initializeProject(ctx context.Context, project *resourcemanager.Project) error {
	ctx = scope.WithScope(ctx, scope.ForProject(project.Name))
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceDefault}}
	if _, err := c.Routed.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil {
		return err
	}
	creator := project.Annotations[tenants.CreatorAnnotation]
	if creator == "" {
		return nil
	}
	_, err := c.Routed.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: tenants.OwnerRole}, RoleRef: ownerRole, Subjects: userSubject(auth.NameInProject(scope.ForProject(project.Name), creator)),
	}, metav1.CreateOptions{})
	return err
}

// purge does nothing if the Project has changed since it was read, and so perhaps its phase.
func (c Tenants) purge(ctx context.Context, project *resourcemanager.Project) error {
	revision, err := strconv.ParseInt(project.ResourceVersion, 10, 64)
	if err != nil {
		return err
	}
	return c.Purge(ctx, project.Name, revision)
}

func (c Tenants) runProjectDeletion(ctx context.Context) {
	controllers.Loop[*resourcemanager.Project]{
		Name: "project-deletion", Informer: c.Directory.Projects, Reconcile: c.deleteProject, OwnerOf: controllers.OwnerOfProject,
		WakeOn: func(ctx context.Context, wake func(string)) {
			c.OnProgress(ctx, func(at keys.Location) { wake(at.Segment) })
			c.OnAPIChange(ctx, c.Directory.Projects.GetStore(), wake)
		},
		Needs: func(p *resourcemanager.Project) bool {
			return controllers.IsDeleting(p) && slices.Contains(p.Finalizers, tenants.ProjectFinalizer)
		},
	}.Run(ctx)
}

func (c Tenants) deleteProject(ctx context.Context, cached *resourcemanager.Project) error {
	writer := c.projectWriter(cached)
	return writer.cleanUp(ctx, func() ([]string, error) {
		if left, outcome := c.EmptyProject(ctx, cached.Name); outcome != nil {
			return left, outcome
		}
		if err := c.revokeAccounts(ctx, tenants.FromProject(cached)); err != nil {
			return nil, err
		}
		if err := c.HeldNames.HoldProject(ctx, tenants.FromProject(cached)); err != nil {
			return nil, err
		}
		return nil, c.purge(ctx, writer.object)
	})
}

// revokeAccounts takes a project's service accounts out of its organization's bindings. Whoever made the next project of that name would get their roles.
func (c Tenants) revokeAccounts(ctx context.Context, project *tenants.Tenant) error {
	if organization := c.Directory.Cached(scope.ForOrganization(project.Organization)); organization == nil || organization.Phase.IsDeleting() {
		return nil // The bindings go too, and come back together with the project.
	}
	naming, err := c.Bindings.NamingAccountsOf(ctx, project.Scope)
	for _, binding := range naming {
		if c.Directory.OrganizationIn(binding.Tenant) == project.Organization {
			err = errors.Join(err, customers.TakeOut(ctx, c.Routed.RbacV1(), binding, func(subject rbacv1.Subject) bool {
				named, isAccount := auth.ProjectNamedBy(subject)
				return isAccount && named == project.Scope
			}))
		}
	}
	return err
}
