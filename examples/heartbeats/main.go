// Command heartbeats is one controller for every project. It follows all Leases with one
// watch, and records each one's last heartbeat in a ConfigMap of the same name, in the
// Lease's own project.
//
//	go run ./examples/heartbeats --kubeconfig .tenantplane/admin.kubeconfig
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/workqueue"

	"github.com/tenantplane/tenantplane/pkg/allprojects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "A kubeconfig for the platform, with a platform grant.")
	flag.Parse()
	if err := run(*kubeconfig); err != nil {
		log.Fatal(err)
	}
}

func run(kubeconfig string) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	// One client serves every project: each request goes to the scope of its context.
	client, err := kubernetes.NewForConfig(scope.RouteByContext(config))
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
	context.AfterFunc(ctx, queue.ShutDown)
	enqueue := func(lease any) { queue.Add(cache.MetaObjectToName(lease.(*coordinationv1.Lease)).String()) }
	leases, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		// Without this helper, Leases of the same name in two projects would overwrite each other.
		ListerWatcher: allprojects.ListWatch(client.CoordinationV1().Leases(metav1.NamespaceAll)),
		ObjectType:    &coordinationv1.Lease{},
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, lease any) { enqueue(lease) }},
	})
	go informer.RunWithContext(ctx)

	for key, shutdown := queue.Get(); !shutdown; key, shutdown = queue.Get() {
		lease, exists, err := leases.GetByKey(key)
		if exists {
			err = record(ctx, client, lease.(*coordinationv1.Lease))
		}
		// A project that is going refuses new objects, and one that has gone is not found.
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			log.Printf("%q: %v", key, err)
			queue.AddRateLimited(key)
		} else {
			queue.Forget(key)
		}
		queue.Done(key)
	}
	return nil
}

func record(ctx context.Context, client kubernetes.Interface, lease *coordinationv1.Lease) error {
	if lease.Spec.HolderIdentity == nil || lease.Spec.RenewTime == nil {
		return nil
	}
	project, name := allprojects.SplitName(lease.Name)
	heartbeat := coreapply.ConfigMap(name, lease.Namespace).WithData(map[string]string{
		"holder": *lease.Spec.HolderIdentity, "renewed": lease.Spec.RenewTime.UTC().Format(time.RFC3339),
	})
	inProject := scope.WithScope(ctx, scope.ForProject(project))
	_, err := client.CoreV1().ConfigMaps(lease.Namespace).Apply(inProject, heartbeat, metav1.ApplyOptions{FieldManager: "heartbeats", Force: true})
	return err
}
