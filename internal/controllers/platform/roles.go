// Package platform keeps up what follows from the platform's definitions: roles for its kinds, and the status of its policies.
package platform

import (
	"context"
	"errors"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	rbacapply "k8s.io/client-go/applyconfigurations/rbac/v1"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/livepolicy"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/discovery"
)

// Roles extends admin, edit and view, by aggregation, to every per-project kind that an operator adds.
type Roles struct {
	Resolver *resources.Resolver
	Policy   *livepolicy.Policy
	Client   rbacclient.ClusterRoleInterface
}

// Run is a controller.
func (c Roles) Run(ctx context.Context) {
	whenAPIsChange(ctx, "custom-resource-roles", c.Resolver.Catalog, c.Policy, func(ctx context.Context, served *catalog.Snapshot) error {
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
func (c Roles) isTenantExtension(resource schema.GroupVersionResource) bool {
	return kinds.IsExtension(resource.GroupResource()) && !kinds.IsShipped(resource.GroupResource()) && !c.Resolver.AtPlatform(resource).IsShared
}

// applyAggregate adds to one role. Upstream folds view into edit, and edit into admin.
func (c Roles) applyAggregate(ctx context.Context, into string, byGroup map[string][]string, verbs ...string) error {
	role := rbacapply.ClusterRole("tenantplane:custom-resources:" + into).WithLabels(labels.Set{rbacv1.GroupName + "/aggregate-to-" + into: "true"})
	for _, group := range slices.Sorted(maps.Keys(byGroup)) {
		role.WithRules(rbacapply.PolicyRule().WithAPIGroups(group).WithResources(slices.Sorted(slices.Values(byGroup[group]))...).WithVerbs(verbs...))
	}
	_, err := c.Client.Apply(ctx, role, controllers.Apply)
	return err
}

// whenAPIsChange follows the policy too, which changes with the annotations of CRDs and APIServices.
func whenAPIsChange(ctx context.Context, name string, served *catalog.Catalog, policy *livepolicy.Policy, sync func(context.Context, *catalog.Snapshot) error) {
	type inputs struct {
		served *catalog.Snapshot
		policy *discovery.Resolver
	}
	read := func() inputs { return inputs{served: served.Current(), policy: policy.Resolver()} }
	controllers.WhenChanged(ctx, name, read, func(ctx context.Context, now inputs) error { return sync(ctx, now.served) })
}
