// Command heartbeats is one controller for every project that has enabled it. It records each Lease's last
// heartbeat in a ConfigMap of the same name, in the Lease's own project. docs/providers.md sets it up.
//
//	go run ./examples/heartbeats --kubeconfig heartbeats.kubeconfig
package main

import (
	"context"
	"flag"
	"log"
	"maps"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	metaapply "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mccontroller "sigs.k8s.io/multicluster-runtime/pkg/controller"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/tenantplane/tenantplane/pkg/multicluster"
)

const name = "heartbeats"

func main() {
	metrics := flag.String("metrics-bind-address", "0", "Where to serve metrics. The default serves none.")
	flag.Parse()
	ctrl.SetLogger(klog.Background())
	if err := run(*metrics); err != nil {
		log.Fatal(err)
	}
}

func run(metrics string) error {
	platform, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	// This is the only line that knows of tenantplane.
	manager, err := multicluster.NewManager(platform,
		multicluster.Options{Cache: cache.Options{DefaultTransform: cache.TransformStripManagedFields()}},
		ctrl.Options{Metrics: metricsserver.Options{BindAddress: metrics}})
	if err != nil {
		return err
	}
	err = mcbuilder.ControllerManagedBy(manager).Named(name).
		For(&coordinationv1.Lease{}).Owns(&corev1.ConfigMap{}).
		WithOptions(mccontroller.Options{MaxConcurrentReconciles: 8}).
		Complete(reconciler{manager: manager})
	if err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}

type reconciler struct{ manager mcmanager.Manager }

func (r reconciler) Reconcile(ctx context.Context, req mcreconcile.Request) (ctrl.Result, error) {
	project, err := r.manager.GetCluster(ctx, req.ClusterName)
	if err != nil {
		return ctrl.Result{}, err
	}
	var lease coordinationv1.Lease
	err = project.GetClient().Get(ctx, req.NamespacedName, &lease)
	if err != nil || lease.Spec.HolderIdentity == nil || lease.Spec.RenewTime == nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	heartbeat := map[string]string{"holder": *lease.Spec.HolderIdentity, "renewed": lease.Spec.RenewTime.UTC().Format(time.RFC3339)}
	var recorded corev1.ConfigMap
	err = project.GetClient().Get(ctx, req.NamespacedName, &recorded)
	switch {
	case client.IgnoreNotFound(err) != nil, maps.Equal(recorded.Data, heartbeat):
		return ctrl.Result{}, err
	case err == nil && !metav1.IsControlledBy(&recorded, &lease):
		return ctrl.Result{}, nil // It is the customer's own.
	case err == nil && recorded.Data["holder"] != heartbeat["holder"]:
		project.GetEventRecorder(name).Eventf(&lease, nil, corev1.EventTypeNormal, "NewHolder", "Record", "%s now holds it", heartbeat["holder"])
	}
	owner := metaapply.OwnerReference().WithAPIVersion(coordinationv1.SchemeGroupVersion.String()).WithKind("Lease").
		WithName(lease.Name).WithUID(lease.UID).WithController(true)
	wanted := coreapply.ConfigMap(lease.Name, lease.Namespace).WithOwnerReferences(owner).WithData(heartbeat)
	err = project.GetClient().Apply(ctx, wanted, client.FieldOwner(name), client.ForceOwnership)
	// A project that is going, or is suspended, takes no writes.
	if apierrors.IsForbidden(err) {
		return ctrl.Result{RequeueAfter: time.Minute}, nil
	}
	return ctrl.Result{}, err
}
