// Package bootstrap takes a starting server to the point where it can serve tenants.
// Each function makes one attempt, and may be called again until it succeeds.
package bootstrap

import (
	"context"
	"errors"
	"io/fs"
	"net/http"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	rbacapply "k8s.io/client-go/applyconfigurations/rbac/v1"
	"k8s.io/client-go/kubernetes"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/config"
	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

// Install applies the shipped CRDs and roles, and checks that the kinds can be watched.
func Install(ctx context.Context, client kubernetes.Interface) error {
	raw := client.Discovery().RESTClient()
	var err error
	for _, resource := range kinds.Shipped {
		err = errors.Join(err, unlessFull(applyCRD(ctx, raw, resource)))
	}
	if err := errors.Join(err, unlessFull(applyRoles(ctx, client.RbacV1().ClusterRoles()))); err != nil {
		return err
	}
	// An informer that met a kind which is not served yet would wait for a whole second.
	for _, resource := range kinds.Shipped {
		if resource == kinds.Suspensions {
			continue // Nothing watches them, and a full database may have had no room for their definition.
		}
		none := raw.Get().AbsPath("/apis", resource.Group, "v1alpha1", resource.Resource).Param("resourceVersion", "0")
		// A name reads one key, where any other selector would decode every project.
		none.Param("fieldSelector", "metadata.name=none")
		err = errors.Join(err, none.MaxRetries(0).Do(ctx).Error())
	}
	return err
}

// unlessFull lets a server whose database is full start on the definitions of an earlier
// release, so that an operator can delete things. The next start brings them up to date.
func unlessFull(err error) error {
	var status apierrors.APIStatus
	if errors.As(err, &status) && status.Status().Code == http.StatusInsufficientStorage {
		return nil
	}
	return err
}

func applyCRD(ctx context.Context, client rest.Interface, resource schema.GroupResource) error {
	manifest, err := fs.ReadFile(config.Files(), "crd/"+resource.Group+"_"+resource.Resource+".yaml")
	if err != nil {
		return err
	}
	return client.Patch(types.ApplyPatchType).AbsPath("/apis", kinds.CRDs.Group, "v1", kinds.CRDs.Resource, resource.String()).
		Param("fieldManager", controllers.Apply.FieldManager).Param("force", "true").Body(manifest).Do(ctx).Error()
}

func applyRoles(ctx context.Context, roles rbacclient.ClusterRoleInterface) (err error) {
	// Its wildcards reach only as far as the binding does, which for a tenant's binding is what that tenant's context serves.
	owner := rbacapply.ClusterRole(tenants.OwnerRole).WithRules(
		rbacapply.PolicyRule().WithAPIGroups(rbacv1.APIGroupAll).WithResources(rbacv1.ResourceAll).WithVerbs(rbacv1.VerbAll))
	reader := func(resource schema.GroupResource, partOf string) *rbacapply.ClusterRoleApplyConfiguration {
		return rbacapply.ClusterRole("tenantplane:" + resource.Resource + "-reader").
			WithLabels(labels.Set{rbacv1.GroupName + "/aggregate-to-" + partOf: "true"}).
			WithRules(rbacapply.PolicyRule().WithAPIGroups(resource.Group).WithResources(resource.Resource).WithVerbs("get", "list"))
	}
	// As with a binding, its holder can give a provider only what they hold themselves.
	enroller := rbacapply.ClusterRole("tenantplane:enrollments-writer").WithLabels(labels.Set{rbacv1.GroupName + "/aggregate-to-admin": "true"}).
		WithRules(rbacapply.PolicyRule().WithAPIGroups(kinds.Enrollments.Group).WithResources(kinds.Enrollments.Resource).
			WithVerbs("watch", "create", "update", "patch", "delete", "deletecollection"))
	// In a project, that gives only the CRDs of the kinds which the project is shown.
	schemas := rbacapply.ClusterRole("tenantplane:crds-reader").WithLabels(labels.Set{rbacv1.GroupName + "/aggregate-to-view": "true"}).
		WithRules(rbacapply.PolicyRule().WithAPIGroups(kinds.CRDs.Group).WithResources(kinds.CRDs.Resource).WithVerbs("get", "list", "watch"))
	// Whoever creates a project owns it, so that is all that a pipeline needs for its previews.
	creator := rbacapply.ClusterRole(tenants.ProjectCreatorRole).WithRules(
		rbacapply.PolicyRule().WithAPIGroups(kinds.Projects.Group).WithResources(kinds.Projects.Resource).WithVerbs("get", "list", "watch", "create", auth.DeleteOwnVerb))
	// Erasing old values, and bringing a tenant back, are left to owners.
	historian := rbacapply.ClusterRole("tenantplane:history").WithLabels(labels.Set{rbacv1.GroupName + "/aggregate-to-admin": "true"}).WithRules(
		rbacapply.PolicyRule().WithAPIGroups(kinds.Activities.Group).WithVerbs("get", "list").
			WithResources(kinds.Activities.Resource, kinds.Activities.Resource+"/diff", kinds.Restores.Resource, kinds.DeletedProjects.Resource),
		rbacapply.PolicyRule().WithAPIGroups(kinds.Activities.Group).WithVerbs("create").WithResources(kinds.Moments.Resource, kinds.Restores.Resource, kinds.UsageReports.Resource))
	for _, role := range []*rbacapply.ClusterRoleApplyConfiguration{
		owner, creator, enroller, schemas, historian,
		reader(kinds.Usages, "view"), reader(kinds.Members, "admin"), reader(kinds.Offers, "view"), reader(kinds.Enrollments, "view"),
	} {
		_, failure := roles.Apply(ctx, role, controllers.Apply)
		err = errors.Join(err, failure)
	}
	return err
}
