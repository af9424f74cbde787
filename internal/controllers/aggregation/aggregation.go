// Package aggregation fills in the rules of a project's ClusterRoles that have an aggregationRule, from that project's other ClusterRoles.
package aggregation

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/controllers/fairqueue"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// StoppedAnnotation is on a role that has been left with no rules, and says why.
	StoppedAnnotation = tenants.ReservedPrefix + "not-aggregated"
	// fieldManager is upstream's, which tools such as Argo CD know to leave alone.
	fieldManager = "clusterrole-aggregation-controller"
	// restFactor keeps a project that changes its roles in a loop from taking a core.
	restFactor = 4
)

// Controller needs all of its fields.
type Controller struct {
	Source    objects.Source
	Directory *directory.Directory
	// Routed is routed by context.
	Routed rbacclient.ClusterRoleInterface
}

// Run is a controller. It keeps nothing for a project between two passes.
func (c Controller) Run(ctx context.Context) {
	inTurn := fairqueue.New("role-aggregation", func(project scope.Scope) fairqueue.Owner { return controllers.OwnerOf(c.Directory, project) })
	queue := workqueue.NewTypedRateLimitingQueueWithConfig(workqueue.DefaultTypedItemBasedRateLimiter[scope.Scope](), workqueue.TypedRateLimitingQueueConfig[scope.Scope]{
		DelayingQueue: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[scope.Scope]{Queue: inTurn}),
	})
	defer queue.ShutDown()
	look := func(at keys.Location) {
		if at.Resource == kinds.ClusterRoles && at.Scope().IsProject() {
			queue.AddAfter(at.Scope(), controllers.WakeDelay)
		}
	}
	copied := c.Source.Mirror
	defer copied.Subscribe(func(at keys.Location, _ mirror.Change) { look(at) })()
	existing, _ := copied.List(mirror.Prefix(copied.Root.Collection(kinds.ClusterRoles)))
	for _, record := range existing {
		look(copied.Root.Parse(record.Key))
	}

	stored := objects.NewReader[rbacv1.ClusterRole](c.Source, kinds.ClusterRoles)
	inTurn.Run(ctx, func(project scope.Scope) {
		started := time.Now()
		due := changesFor(stored.List(ctx, project, ""))
		computed := time.Since(started)
		if err := c.write(scope.WithScope(ctx, project), due); err != nil {
			klog.FromContext(ctx).V(2).Info("Cannot aggregate a project's roles; will retry", "project", project.Name, "reason", err)
			queue.AddRateLimited(project)
		} else {
			queue.Forget(project)
		}
		select {
		case <-time.After(restFactor * computed):
		case <-ctx.Done():
		}
	})
}

func (c Controller) write(ctx context.Context, due []change) (failures error) {
	for _, wanted := range due {
		err := c.patch(ctx, wanted)
		// The role must not keep a rule that its sources have lost.
		if (apierrors.IsForbidden(err) || apierrors.IsInvalid(err)) && wanted.stopped == "" {
			wanted.rules, wanted.stopped = nil, controllers.Truncate(err.Error())
			err = c.patch(ctx, wanted)
		}
		failures = errors.Join(failures, clients.IgnoreNotFound(err))
	}
	return failures
}

// patch fails if the role has changed since it was read.
func (c Controller) patch(ctx context.Context, wanted change) error {
	if wanted.isDone() {
		return nil
	}
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Rules []rbacv1.PolicyRule `json:"rules"`
	}
	patch.Metadata.ResourceVersion, patch.Metadata.Annotations, patch.Rules = wanted.role.ResourceVersion, map[string]*string{StoppedAnnotation: nil}, wanted.rules
	if wanted.stopped != "" {
		patch.Metadata.Annotations[StoppedAnnotation] = &wanted.stopped
	}
	encoded, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = c.Routed.Patch(ctx, wanted.role.Name, types.MergePatchType, encoded, metav1.PatchOptions{FieldManager: fieldManager})
	return err
}
