// Command plain is an operator as any might be written for one cluster. It keeps a ConfigMap for each Widget.
// It must import nothing of tenantplane's.
package main

import (
	"context"
	"flag"
	"log"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

const name, finalizer = "widgets", "example.com/widgets"

func main() {
	namespace := flag.String("leader-election-namespace", "", "Where to keep the Lease.")
	flag.Parse()
	ctrl.SetLogger(klog.Background())
	if err := run(*namespace); err != nil {
		log.Fatal(err)
	}
}

func run(leaseNamespace string) error {
	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		LeaderElection: true, LeaderElectionID: name, LeaderElectionNamespace: leaseNamespace, LeaderElectionReleaseOnCancel: true,
		Metrics: metricsserver.Options{BindAddress: "0"},
	})
	if err != nil {
		return err
	}
	if err := ctrl.NewControllerManagedBy(manager).For(newWidget()).Owns(&corev1.ConfigMap{}).Complete(reconciler{Manager: manager}); err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}

func newWidget() *unstructured.Unstructured {
	widget := &unstructured.Unstructured{}
	widget.SetAPIVersion("example.com/v1")
	widget.SetKind("Widget")
	return widget
}

type reconciler struct{ ctrl.Manager }

func (r reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	widget := newWidget()
	if err := r.GetClient().Get(ctx, req.NamespacedName, widget); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	made := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, Name: req.Name}}
	if widget.GetDeletionTimestamp() != nil {
		return ctrl.Result{}, r.cleanUp(ctx, widget, made)
	}
	return ctrl.Result{}, r.build(ctx, widget, made)
}

func (r reconciler) build(ctx context.Context, widget *unstructured.Unstructured, made *corev1.ConfigMap) error {
	if controllerutil.AddFinalizer(widget, finalizer) {
		return r.GetClient().Update(ctx, widget)
	}
	size, _, _ := unstructured.NestedInt64(widget.Object, "spec", "size")
	change, err := ctrl.CreateOrUpdate(ctx, r.GetClient(), made, func() error {
		made.Data = map[string]string{"size": strconv.FormatInt(size, 10)}
		return ctrl.SetControllerReference(widget, made, r.GetScheme())
	})
	if err != nil {
		return err
	}
	if change == controllerutil.OperationResultCreated {
		r.GetEventRecorder(name).Eventf(widget, made, corev1.EventTypeNormal, "Built", "Build", "Built one of size %d", size)
	}
	if err := unstructured.SetNestedField(widget.Object, "Built", "status", "phase"); err != nil {
		return err
	}
	return r.GetClient().Status().Update(ctx, widget)
}

func (r reconciler) cleanUp(ctx context.Context, widget *unstructured.Unstructured, made *corev1.ConfigMap) error {
	if err := r.GetClient().Delete(ctx, made); client.IgnoreNotFound(err) != nil {
		return err
	}
	controllerutil.RemoveFinalizer(widget, finalizer)
	return r.GetClient().Update(ctx, widget)
}
