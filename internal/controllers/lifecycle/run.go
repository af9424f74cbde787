// Package controllers runs the lifecycle of organizations, projects, namespaces and owned
// objects. Each controller exists once, and serves every project through one client.
package lifecycle

import (
	"context"
	"os"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	rbacinformers "k8s.io/client-go/informers/rbac/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/kubernetes/pkg/controller/clusterroleaggregation"

	"github.com/tenantplane/tenantplane/internal/backends"
	"github.com/tenantplane/tenantplane/internal/controllers/garbage"
	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/customers/heldnames"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/livepolicy"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
)

const leaseName = "tenantplane-controllers"

// Controllers holds what the controllers share. Its informers must have synced.
type Controllers struct {
	// Platform has no prefix. Routed and Metadata are routed by context.
	Platform, Routed kubernetes.Interface
	Metadata         metadata.Interface
	Tenantplane      *clients.Tenantplane
	// Loopback is the server's own config, with no prefix.
	Loopback *rest.Config
	// CRDClient is routed by context.
	CRDClient apiextensionsclient.CustomResourceDefinitionInterface

	Directory *directory.Directory
	// Terminating is from NewTerminatingNamespaces.
	Terminating  clients.Informer[*corev1.Namespace]
	ClusterRoles rbacinformers.ClusterRoleInformer
	// Migrations is nil if the flags have turned that API off.
	Migrations *clients.Informer[*storageMigration]

	Catalog     *catalog.Catalog
	Backends    *backends.Registry
	CRDs        clients.CRDInformer
	Source      objects.Source
	Contents    storage.Contents
	Policy      *livepolicy.Policy
	Suspensions *customers.Suspensions
	OwnAPIs     *projectapis.Index
	HeldNames   *heldnames.Holds
	// AdmissionPolicies are the platform's.
	AdmissionPolicies clients.Informer[*admissionPolicy]

	// CollectGarbage is --enable-garbage-collector.
	CollectGarbage bool
	// HasStaticWebhooks is true with --admission-control-config-file.
	HasStaticWebhooks bool

	// checkingTypes lets projects' type checks take one core at most.
	checkingTypes sync.Mutex
}

// Run runs every controller until ctx ends, and returns once they have stopped.
func (c *Controllers) Run(ctx context.Context) {
	metrics.ControllerLeader.Set(1)
	defer metrics.ControllerLeader.Set(0)

	var running sync.WaitGroup
	defer running.Wait()
	for _, run := range []func(context.Context){
		c.runOrganizations, c.runProjectSetup, c.runProjectDeletion, c.runNamespaces,
		c.runOrganizationRecords, c.runProjectRecords, c.runCustomResourceRoles, c.runPolicyStatus, c.runDeletionAges,
		c.runMigrations, c.runCRDBlockers, c.runProjectUpkeep, c.runOrganizationUpkeep,
		c.runOwnCRDs, c.runPlatformTypeChecks, c.runProjectTypeChecks, c.HeldNames.RunExpiry,
	} {
		running.Go(func() { run(ctx) })
	}
	running.Go(func() {
		clusterroleaggregation.NewClusterRoleAggregation(c.ClusterRoles, c.Platform.RbacV1()).Run(ctx, 1)
	})
	running.Go(func() {
		garbage.Collect(ctx, garbage.Options{
			Source: c.Source, Client: c.Metadata, Catalog: c.Catalog, Backends: c.Backends, OwnAPIs: c.OwnAPIs, AsStored: c.asStored, OwnerOf: c.ownerOf,
			KeepDependents: !c.CollectGarbage, HasStaticWebhooks: c.HasStaticWebhooks,
		})
	})
}

// RunElected runs the controllers whenever this replica holds the lease. Losing it does
// not end the process, which goes on serving.
func (c *Controllers) RunElected(ctx context.Context) {
	host, _ := os.Hostname() // Only for people; the UUID makes the identity.
	var term sync.Mutex      // The elector does not wait for one term to end before the next.
	for ctx.Err() == nil {
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Name: leaseName,
			Lock: &resourcelock.LeaseLock{
				LeaseMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: leaseName},
				Client:     c.Platform.CoordinationV1(),
				LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())},
			},
			LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
			ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(ctx context.Context) {
					term.Lock()
					defer term.Unlock()
					c.Run(ctx)
				},
				OnStoppedLeading: func() {},
			},
		})
	}
}
