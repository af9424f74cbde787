// Package bootstrap takes a starting server to the point where it can serve tenants.
// Each function retries until it succeeds, and fails only when its context ends.
package bootstrap

import (
	"context"
	"errors"
	"io/fs"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	rbacapply "k8s.io/client-go/applyconfigurations/rbac/v1"
	"k8s.io/client-go/kubernetes"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/config"
	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

const (
	retryEvery  = 25 * time.Millisecond
	reportEvery = 10 * time.Second
)

// retry stays quiet at first, as most steps only wait for another part of the server.
func retry(ctx context.Context, step string, try func(context.Context) error) error {
	reported := time.Now()
	return wait.PollUntilContextCancel(ctx, retryEvery, true, func(ctx context.Context) (bool, error) {
		err := try(ctx)
		if err != nil && time.Since(reported) > reportEvery {
			klog.FromContext(ctx).Info("Still starting", "step", step, "reason", err)
			reported = time.Now()
		}
		return err == nil, nil
	})
}

// Install applies the server's own CRDs and the owner role, and waits until the kinds can be watched.
func Install(ctx context.Context, client kubernetes.Interface) error {
	raw, own := client.Discovery().RESTClient(), []schema.GroupResource{kinds.Organizations, kinds.Projects, kinds.Policies}
	err := retry(ctx, "installing the server's kinds", func(ctx context.Context) (err error) {
		for _, resource := range own {
			err = errors.Join(err, applyCRD(ctx, raw, resource))
		}
		return errors.Join(err, applyOwnerRole(ctx, client.RbacV1().ClusterRoles()))
	})
	if err != nil {
		return err
	}
	// An informer that met a cold watch cache would be told to wait for a whole second.
	return retry(ctx, "filling the watch caches", func(ctx context.Context) (err error) {
		for _, resource := range own {
			none := raw.Get().AbsPath("/apis", resource.Group, "v1alpha1", resource.Resource).Param("resourceVersion", "0").Param("labelSelector", "none")
			err = errors.Join(err, none.MaxRetries(0).Do(ctx).Error())
		}
		return err
	})
}

func applyCRD(ctx context.Context, client rest.Interface, resource schema.GroupResource) error {
	manifest, err := fs.ReadFile(config.Files(), "crd/"+resource.Group+"_"+resource.Resource+".yaml")
	if err != nil {
		return err
	}
	return client.Patch(types.ApplyPatchType).AbsPath("/apis", kinds.CRDs.Group, "v1", kinds.CRDs.Resource, resource.String()).
		Param("fieldManager", controllers.Apply.FieldManager).Param("force", "true").Body(manifest).Do(ctx).Error()
}

// applyOwnerRole applies the role that creators get. Its wildcards reach only as far as
// the binding does, which for a tenant's binding is what that tenant's context serves.
func applyOwnerRole(ctx context.Context, roles rbacclient.ClusterRoleInterface) error {
	everything := rbacapply.PolicyRule().WithAPIGroups(rbacv1.APIGroupAll).WithResources(rbacv1.ResourceAll).WithVerbs(rbacv1.VerbAll)
	_, err := roles.Apply(ctx, rbacapply.ClusterRole(tenants.OwnerRole).WithRules(everything), controllers.Apply)
	return err
}
