package integration_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// runManager returns once a controller, which runs only on the leader, has had an event for a new Lease.
func runManager(t *testing.T, project *harness.Client) error {
	ctrl.SetLogger(logr.Discard())
	manager, err := ctrl.NewManager(project.Config, ctrl.Options{
		LeaderElection: true, LeaderElectionID: "operator", LeaderElectionNamespace: "default",
		Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
	})
	require.NoError(t, err)
	if _, err := manager.GetRESTMapper().RESTMapping(coordinationv1.SchemeGroupVersion.WithKind("Lease").GroupKind()); err != nil {
		return err
	}
	var seen atomic.Bool
	require.NoError(t, ctrl.NewControllerManagedBy(manager).For(&coordinationv1.Lease{}).Complete(
		reconcile.Func(func(_ context.Context, request reconcile.Request) (reconcile.Result, error) {
			seen.CompareAndSwap(false, request.Name == "heartbeat")
			return reconcile.Result{}, nil
		})))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stopped := make(chan error, 1)
	go func() { stopped <- manager.Start(ctx) }()

	project.AwaitBody(leases+"/operator", "holderIdentity")
	project.Create(leases, named("heartbeat"))
	harness.Until(t, "the controller to see the Lease", seen.Load)
	stop()
	return <-stopped
}

func TestControllerRuntimeInAProject(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	project := s.Organization("acme", "alice").Project("a")
	require.NoError(t, runManager(t, project))

	s.Admin.Create(harness.Policies, hideLeases)
	project.AwaitWithout("/apis", "coordination.k8s.io")
	require.ErrorContains(t, runManager(t, project), "no matches for kind")
}
