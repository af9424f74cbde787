// Package controllers has what the server's controllers share: a loop that takes tenants in turn, and the election.
// Each controller exists once, and serves every project through one client.
package controllers

import (
	"context"
	"os"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const leaseName = "tenantplane-controllers"

// maxMessage keeps a condition well inside the schema's limit.
const maxMessage = 4096

// Apply is how the server writes the objects that it ships.
var Apply = metav1.ApplyOptions{FieldManager: "tenantplane", Force: true}

// Controller runs until its context ends. Its informers must have synced.
type Controller = func(context.Context)

// Run returns once ctx has ended and every controller has stopped.
func Run(ctx context.Context, all []Controller) {
	metrics.ControllerLeader.Set(1)
	defer metrics.ControllerLeader.Set(0)
	var running sync.WaitGroup
	for _, run := range all {
		running.Go(func() { run(ctx) })
	}
	running.Wait()
}

// RunElected runs the controllers whenever this replica holds the lease. Losing it does
// not end the process, which goes on serving.
func RunElected(ctx context.Context, leases coordinationclient.LeasesGetter, all []Controller) {
	host, _ := os.Hostname() // Only for people; the UUID makes the identity.
	var term sync.Mutex      // The elector does not wait for one term to end before the next.
	for ctx.Err() == nil {
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Name: leaseName,
			Lock: &resourcelock.LeaseLock{
				LeaseMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: leaseName},
				Client:     leases,
				LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())},
			},
			LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
			ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(ctx context.Context) {
					term.Lock()
					defer term.Unlock()
					Run(ctx, all)
				},
				OnStoppedLeading: func() {},
			},
		})
	}
}

// WhenChanged calls sync whenever read gives something new, and retries it until it succeeds.
func WhenChanged[T comparable](ctx context.Context, name string, read func() T, sync func(context.Context, T) error) {
	var synced T
	failures := 0
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		current := read()
		if current == synced {
			return
		}
		err := sync(ctx, current)
		if err == nil {
			synced, failures = current, 0
			return
		}
		failures++
		if failures > 2 && isWorthLogging(failures) && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot reconcile; will retry", "controller", name)
		}
	}, 250*time.Millisecond)
}

// Truncate makes a message fit a condition.
func Truncate(message string) string {
	return strings.ToValidUTF8(message[:min(len(message), maxMessage)], "")
}

// IsDeleting reports whether an object waits for its finalizers.
func IsDeleting[T metav1.Object](object T) bool { return object.GetDeletionTimestamp() != nil }

// AtPlatform routes a client to the platform.
func AtPlatform(ctx context.Context) context.Context {
	return scope.WithScope(ctx, scope.ForPlatform())
}
