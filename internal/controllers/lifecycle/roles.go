package lifecycle

import (
	"context"
	"errors"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	rbacapply "k8s.io/client-go/applyconfigurations/rbac/v1"

	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// Apply is how the server writes the objects that it ships.
var Apply = metav1.ApplyOptions{FieldManager: "tenantplane", Force: true}

// runCustomResourceRoles extends admin, edit and view, by aggregation, to every per-project kind that an operator adds.
func (c *Controllers) runCustomResourceRoles(ctx context.Context) {
	c.whenAPIsChange(ctx, "custom-resource-roles", func(ctx context.Context, served *catalog.Snapshot) error {
		byGroup := map[string][]string{}
		for _, r := range served.Preferred() {
			if c.isTenantExtension(r.GroupVersionResource) {
				byGroup[r.Group] = append(byGroup[r.Group], r.Resource, r.Resource+"/status", r.Resource+"/scale")
			}
		}
		return errors.Join(
			c.applyAggregate(ctx, "view", byGroup, "get", "list", "watch"),
			c.applyAggregate(ctx, "edit", byGroup, "create", "update", "patch", "delete", "deletecollection"))
	})
}

// isTenantExtension leaves out suspensions, or `edit` at the platform would suspend and resume customers.
func (c *Controllers) isTenantExtension(resource schema.GroupVersionResource) bool {
	gv := resource.GroupVersion()
	return kinds.IsExtension(resource.GroupResource()) && !kinds.IsShipped(resource.GroupResource()) &&
		(!c.Backends.Serves(gv) || c.Backends.KeepsProjectsApart(gv))
}

// applyAggregate adds to one role. Upstream folds view into edit, and edit into admin.
func (c *Controllers) applyAggregate(ctx context.Context, into string, byGroup map[string][]string, verbs ...string) error {
	role := rbacapply.ClusterRole("tenantplane:custom-resources:" + into).WithLabels(labels.Set{rbacv1.GroupName + "/aggregate-to-" + into: "true"})
	for _, group := range slices.Sorted(maps.Keys(byGroup)) {
		role.WithRules(rbacapply.PolicyRule().WithAPIGroups(group).WithResources(slices.Sorted(slices.Values(byGroup[group]))...).WithVerbs(verbs...))
	}
	_, err := c.Platform.RbacV1().ClusterRoles().Apply(ctx, role, Apply)
	return err
}
