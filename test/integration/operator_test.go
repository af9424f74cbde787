package integration_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// runGizmoOperator runs until the test ends. It copies each Gizmo's spec to its status.
func runGizmoOperator(t *testing.T, project *harness.Client) {
	ctrl.SetLogger(logr.Discard())
	manager, err := ctrl.NewManager(project.Config, ctrl.Options{
		LeaderElection: true, LeaderElectionID: "operator", LeaderElectionNamespace: "default",
		// It stays the leader while the server restarts, on however busy a machine.
		LeaseDuration: new(3 * time.Minute), RenewDeadline: new(2 * time.Minute),
		Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
	})
	require.NoError(t, err)
	empty := &unstructured.Unstructured{}
	empty.SetGroupVersionKind(schema.GroupVersionKind{Group: "tenant.example", Version: "v1", Kind: "Gizmo"})
	require.NoError(t, ctrl.NewControllerManagedBy(manager).For(empty).Complete(
		reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			object := empty.DeepCopy()
			if err := manager.GetClient().Get(ctx, request.NamespacedName, object); err != nil {
				return reconcile.Result{}, err
			}
			object.Object["status"] = map[string]any{"phase": fmt.Sprint("saw ", object.Object["spec"])}
			return reconcile.Result{}, manager.GetClient().Status().Update(ctx, object)
		})))
	stopped := make(chan error, 1)
	go func() { stopped <- manager.Start(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-stopped) })
}

// Helm 4 reads discovery straight after it has written a chart's CRDs, unless it is given --wait.
func TestAProjectsCRDIsServedOnceItsWriteIsAnswered(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, ownAPIsOn)
	a, _ := twoStrangers(s)
	optedIn(s, a)
	for round := range 10 {
		group := fmt.Sprintf("g%d.example", round)
		crd, manifest := harness.CRDs+"/gizmos."+group, strings.ReplaceAll(gizmoManifest(""), "tenant.example", group)
		if round%2 == 0 {
			a.Create(harness.CRDs, manifest)
		} else {
			a.With("Content-Type", "application/apply-patch+yaml").Want(http.StatusCreated, http.MethodPatch, crd+"?fieldManager=helm", manifest)
		}
		assert.Contains(t, aggregated(a).Get("/apis").Body, group)
		a.Get("/apis/" + group + "/v1/gizmos")

		a.Patch(crd, "spec: {names: {shortNames: [shorter]}}")
		assert.Contains(t, a.Get("/apis/"+group+"/v1").Body, "shorter")
	}
}

func TestTenantsInstallOperatorsWithHelm(t *testing.T) {
	t.Parallel()
	harness.Program(t, "helm")
	s := harness.Start(t, ownAPIsOn)
	a, b := twoStrangers(s)
	optedIn(s, a, b)
	tenants := []struct {
		*harness.Client
		project, schema, value, first, second string
	}{
		{Client: a, project: "a", schema: "size: {type: integer}", value: "spec.size", first: "size:1", second: "size:2"},
		{Client: b, project: "b", schema: "colour: {type: integer}, shape: {type: string, default: round}", value: "spec.colour", first: "colour:1 shape:round", second: "colour:2 shape:round"},
	}
	charts := map[string]string{}
	helm := func(c *harness.Client, args ...string) {
		command := exec.Command("helm", args...)
		command.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig(), "HOME="+t.TempDir())
		result := harness.Run(t, command)
		require.Zero(t, result.Code, result.Stderr)
	}
	for _, tenant := range tenants {
		chart := t.TempDir()
		charts[tenant.project] = chart
		definition, err := yaml.YAMLToJSON([]byte(gizmoManifest(tenant.schema)))
		require.NoError(t, err)
		require.NoError(t, os.CopyFS(chart, os.DirFS("testdata/operator-chart")))
		require.NoError(t, os.CopyFS(chart, fstest.MapFS{"crds/gizmo.yaml": {Data: definition}}))
		helm(tenant.Client, "install", "operator", chart, "--set", tenant.value+"=1")
		runGizmoOperator(t, s.As(tenant.Create(serviceAccounts+"/operator/token", "spec: {}").Field("status", "token")).InProject(tenant.project))
	}
	for _, tenant := range tenants {
		tenant.AwaitBody(gizmos+"/first", "saw map["+tenant.first+"]")
		tenant.AwaitBody(leases+"/operator", "holderIdentity")
	}

	require.Zero(t, s.Stop())
	s.Start()
	for _, tenant := range tenants {
		helm(tenant.Client, "upgrade", "operator", charts[tenant.project], "--set", tenant.value+"=2")
	}
	for _, tenant := range tenants {
		tenant.AwaitBody(gizmos+"/first", "saw map["+tenant.second+"]")
	}
}
