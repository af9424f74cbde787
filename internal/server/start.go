package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/datadir/credentials"
	"github.com/tenantplane/tenantplane/internal/datadir/embeddedetcd"
	"github.com/tenantplane/tenantplane/internal/datadir/pki"
	"github.com/tenantplane/tenantplane/internal/history"
	"github.com/tenantplane/tenantplane/internal/server/bootstrap"
	"github.com/tenantplane/tenantplane/internal/server/parts"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const renewEvery = time.Hour

// startOrder lists everything that runs beside the HTTP server. Each part starts once
// the listener is open and the parts in its After are ready.
func (a *assembly) startOrder() []parts.Part {
	var list []parts.Part
	if a.embedded != nil {
		list = append(list,
			parts.Part{Name: "embedded-etcd", Run: a.embedded.AwaitFailure},
			parts.Part{Name: "disk", Run: parts.Forever(a.embedded.Disk.Run)},
			parts.Part{Name: "etcd-reclaimer", Run: parts.Forever(a.reclaimer.Run)})
	} else {
		list = append(list, parts.Part{Name: "etcd-reclaimer", Run: parts.Forever(a.compactEarly)})
	}
	if a.readCache != nil {
		list = append(list, parts.Part{Name: "read-cache", Run: parts.Forever(a.readCache.Run)})
	}
	list = append(list, []parts.Part{
		{Name: "garbage-room", Run: parts.Forever(keepRoomForGarbage)},
		{Name: "budgets", Run: parts.Forever(a.budgets.Run)},
		{Name: "etcd-members", Run: a.followMembers},
		{Name: "certificates", Run: parts.Forever(a.renewCertificates)},
		{Name: "etcd-compactor", Run: parts.Forever(a.compactEtcd)},
		{Name: "mirror", Run: parts.Forever(a.source.Mirror.Run), Await: synced(a.source.Mirror.HasSynced)},
		{Name: "not-moved", Run: a.awaitMove},
		{Name: "bindings", Run: parts.Forever(a.bindings.Run)},
		{Name: "suspensions", Run: parts.Forever(a.suspensions.Run)},
		{Name: "held-names", Run: parts.Forever(a.heldNames.Run)},
		{Name: "catalog", Run: parts.Forever(a.catalog.Run)},
		{Name: "own-apis-cache", Run: parts.Forever(a.router.Cache.Run)},
		{Name: "own-apis-metrics", Run: parts.Forever(a.router.Series.Run)},
		{Name: "type-converters", Run: parts.Forever(a.options.ownAPIs.converters.Platform.Run)},
		{Name: "openapi", Run: parts.Forever(a.monitor.OpenAPI.Run)},
		{Name: "backends", Run: parts.Forever(a.monitor.Run)},
		{Name: "encryption", After: []string{"mirror"}, Await: a.checkEncryption},
		{Name: "encryption-of-the-rest", After: []string{"encryption"}, Run: a.checkEncryptionOnceMeasured},
		{Name: "history", After: []string{"encryption"}, Run: parts.Forever(a.history.Run)},
		{Name: "platform", After: []string{"encryption"}, Await: a.letOperatorsIn},
		{Name: "shipped-kinds", After: []string{"platform"}, Await: a.installShipped},
		{Name: "informers", After: []string{"shipped-kinds"}, Run: parts.Forever(a.runInformers), Await: a.awaitInformers},
		{Name: "policy", After: []string{"informers"}, Run: parts.Forever(a.followPolicy), Await: synced(a.policy.HasSynced)},
		// The controllers stop before the listener closes, so that they can give up their lease.
		{Name: "controllers", After: []string{"policy"}, Run: parts.Forever(a.runControllers), StopsEarly: true},
		{Name: "discovery", After: []string{"policy"}, Await: a.awaitDiscovery},
		{Name: "serving", After: []string{"discovery"}, Await: a.letTenantsIn},
		{Name: "mirror-sizes", After: []string{"serving"}, Run: parts.Forever(a.measureMirror)},
	}...)
	if a.options.backups.Folder != "" {
		list = append(list, parts.Part{Name: "backups", After: []string{"serving"}, Run: parts.Forever(a.takeBackups)})
	}
	if a.options.demo {
		list = append(list, parts.Part{Name: "demo", After: []string{"serving"}, Await: a.createDemo})
	}
	return list
}

func synced(hasSynced cache.InformerSynced) func(context.Context) error {
	return func(context.Context) error {
		if !hasSynced() {
			return errors.New("it has not read everything yet")
		}
		return nil
	}
}

func (a *assembly) renewCertificates(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) {
		if err := a.credentials.Ensure(time.Now()); err != nil {
			klog.ErrorS(err, "Cannot renew certificates")
		}
	}, renewEvery)
}

func (a *assembly) takeBackups(ctx context.Context) {
	a.options.backups.Origin, _ = embeddedetcd.OriginOf(a.dir) // Each backup reports this failure.
	a.options.backups.Run(ctx, func(ctx context.Context, file string) error {
		return embeddedetcd.Backup(ctx, a.dir, pki.Shared(cmp.Or(a.options.pkiDir, a.dir.PKI())), history.InFile, file)
	})
}

// awaitMove stops a replica that was cut off while its data was moved, and would go on with the old copy.
func (a *assembly) awaitMove(ctx context.Context) error {
	hasMoved := func(context.Context) (bool, error) { return a.source.Mirror.Get(a.store().MovedKey()) != nil, nil }
	if wait.PollUntilContextCancel(ctx, time.Second, false, hasMoved) == nil {
		return etcdclient.ErrMoved
	}
	return nil
}

// measureMirror comes last, so that it does not slow the start.
func (a *assembly) measureMirror(ctx context.Context) {
	a.source.Mirror.MeasureAll(ctx)
	<-ctx.Done()
}

func (a *assembly) checkEncryption(ctx context.Context) error {
	err := a.source.CheckEncryption(ctx)
	if err != nil && !errors.Is(err, objects.ErrMayPass) {
		return parts.Fatal(err)
	}
	return err
}

// checkEncryptionOnceMeasured covers the values that the start did not wait for.
func (a *assembly) checkEncryptionOnceMeasured(ctx context.Context) error {
	if err := a.source.Mirror.AwaitMeasured(ctx); err != nil {
		return err
	}
	if err := a.source.CheckEncryption(ctx); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// letOperatorsIn waits for the platform's grants, without which a caller would get 403.
func (a *assembly) letOperatorsIn(context.Context) error {
	grants := a.informers.Rbac().V1()
	if !grants.ClusterRoles().Informer().HasSynced() || !grants.ClusterRoleBindings().Informer().HasSynced() {
		return errors.New("the platform's roles and bindings have not been read yet")
	}
	a.gate.OpenPlatform()
	return nil
}

func (a *assembly) installShipped(ctx context.Context) error {
	return bootstrap.Install(ctx, a.platform.Kube)
}

// ourInformers leaves out those of upstream's factory, which upstream runs.
func (a *assembly) ourInformers() []cache.SharedIndexInformer {
	own := []cache.SharedIndexInformer{a.directory.Projects, a.directory.Organizations, a.directory.Plans, a.terminating, a.policy.Objects}
	if a.migrations != nil {
		own = append(own, a.migrations)
	}
	return own
}

func (a *assembly) runInformers(ctx context.Context) {
	a.directory.Projects.OnChange(ctx, func(name string) { a.streams.TenantChanged(scope.ForProject(name)) })
	a.directory.Projects.OnChange(ctx, func(name string) {
		organization := ""
		if project := a.directory.Cached(scope.ForProject(name)); project != nil {
			organization = project.Organization
		}
		a.usage.SetOwner(name, organization)
	})
	a.directory.Organizations.OnChange(ctx, a.streams.OrganizationChanged)
	a.lanes.Registrations.Start(a.generic.DrainedNotify())
	var running sync.WaitGroup
	for _, informer := range a.ourInformers() {
		running.Go(func() { informer.RunWithContext(ctx) })
	}
	running.Wait()
}

func (a *assembly) awaitInformers(ctx context.Context) error {
	for _, informer := range a.ourInformers() {
		if !informer.HasSynced() {
			return fmt.Errorf("%s has not listed yet", informer.HasSyncedChecker().Name())
		}
	}
	return errors.Join(a.informers.WaitForCacheSyncWithContext(ctx).AsError(), a.lanes.Registrations.WaitForCacheSyncWithContext(ctx).AsError())
}

func (a *assembly) followPolicy(ctx context.Context) {
	a.policy.Run(ctx, a.crds, a.backends.APIServices, a.streams.PolicyChanged)
}

func (a *assembly) awaitDiscovery(ctx context.Context) error {
	return bootstrap.CheckDiscovery(ctx, a.aggregator.GenericAPIServer, a.catalog, a.crds, a.monitor.OpenAPI.RefreshIndex)
}

func (a *assembly) letTenantsIn(context.Context) error {
	a.gate.OpenTenants()
	a.policy.LogFindings()
	return nil
}

func (a *assembly) createDemo(ctx context.Context) error {
	return bootstrap.CreateDemo(ctx, a.generic.LoopbackClientConfig, a.directory, credentials.DemoName)
}
