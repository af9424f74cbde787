package server

import (
	"context"
	"errors"
	"net/http"
	"sync"

	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/client-go/tools/cache"
	apiregistrationclient "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"

	"github.com/tenantplane/tenantplane/internal/backends"
	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/datadir/credentials"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyset"
	"github.com/tenantplane/tenantplane/internal/server/bootstrap"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// startup is what runs beside the HTTP server.
type startup struct {
	*assembly
	*servers
	monitor *backends.Monitor

	ready chan struct{}
	// The controllers stop before the listener closes, so that they can give up their lease.
	controllersCtx  context.Context
	controllersDone sync.Mutex
}

func (a *assembly) prepare(servers *servers) (serve func(context.Context) error, err error) {
	s := &startup{assembly: a, servers: servers, ready: make(chan struct{})}
	server := servers.aggregator.GenericAPIServer
	server.Handler.NonGoRestfulMux.Handle(policyset.Path, a.policy)

	var stopControllers context.CancelFunc
	s.controllersCtx, stopControllers = context.WithCancel(context.Background())
	err = errors.Join(
		server.AddReadyzChecks(healthz.NamedCheck("tenants", s.checkReady)),
		server.AddPostStartHook("start-tenantplane", func(ctx genericapiserver.PostStartHookContext) error {
			go s.start(ctx)
			return nil
		}),
		server.AddPreShutdownHook("stop-tenantplane-controllers", func() error {
			stopControllers()
			s.controllersDone.Lock()
			return nil
		}))
	if err != nil {
		return nil, err
	}

	// The aggregator's own PrepareRun would start its OpenAPI controllers.
	prepared := server.PrepareRun()
	openAPI, err := backends.InstallOpenAPI(server, a.generic, servers.crds)
	if err != nil {
		return nil, err
	}
	registration, err := apiregistrationclient.NewForConfig(a.generic.LoopbackClientConfig)
	if err != nil {
		return nil, err
	}
	s.monitor = &backends.Monitor{Caller: a.caller, Client: registration.APIServices(), APIServices: a.backends.APIServices, OpenAPI: openAPI}
	return prepared.RunWithContext, nil
}

func (s *startup) checkReady(*http.Request) error {
	select {
	case <-s.ready:
		return nil
	default:
		return errors.New("policies, CRDs and projects have not synced")
	}
}

// start returns early only if ctx ends.
func (s *startup) start(ctx context.Context) {
	go s.usage.Run(ctx)
	go s.catalog.Run(ctx)
	go s.monitor.OpenAPI.Run(ctx)
	go s.monitor.Run(ctx)
	if s.readCache != nil {
		go s.readCache.Run(ctx)
	}
	if bootstrap.Install(ctx, s.platform) != nil || !s.syncInformers(ctx) {
		return
	}
	go s.runControllers()

	server := s.aggregator.GenericAPIServer
	if bootstrap.AwaitDiscovery(ctx, server, s.catalog, s.crds, s.monitor.OpenAPI.RefreshIndex) != nil {
		return
	}
	s.synced.Store(true)
	s.policy.LogFindings()
	if s.options.demo && bootstrap.CreateDemo(ctx, s.generic.LoopbackClientConfig, s.directory, credentials.DemoName) != nil {
		return
	}
	close(s.ready)
	s.printBanner()
}

func (s *startup) syncInformers(ctx context.Context) bool {
	s.directory.Projects.OnChange(ctx, func(name string) { s.streams.TenantChanged(scope.ForProject(name)) })
	s.directory.Organizations.OnChange(ctx, func(name string) { s.streams.TenantChanged(scope.ForOrganization(name)) })
	synced := []cache.InformerSynced{s.usage.HasSynced, s.policy.HasSynced}
	for _, informer := range append(s.rbacStores.Informers(), s.directory.Projects, s.directory.Organizations, s.namespaces.Projects, s.policy.Objects) {
		go informer.RunWithContext(ctx)
		synced = append(synced, informer.HasSynced)
	}
	go s.policy.Run(ctx, s.crds, s.backends.APIServices, s.streams.PolicyChanged)
	s.informers.WaitForCacheSync(ctx.Done())
	return cache.WaitForCacheSync(ctx.Done(), synced...)
}

func (s *startup) runControllers() {
	if !s.controllersDone.TryLock() {
		return // The server is shutting down already.
	}
	defer s.controllersDone.Unlock()
	all := &controllers.Controllers{
		Platform: s.platform, Routed: s.routed, Metadata: s.metadata, Own: s.own,
		Directory: s.directory, PlatformNamespaces: s.namespaces.Platform, ProjectNamespaces: s.namespaces.Projects,
		ClusterRoles: s.informers.Rbac().V1().ClusterRoles(),
		Catalog:      s.catalog, Backends: s.backends, Usage: s.usage, Policy: s.policy,
	}
	if s.embedded != nil {
		// The data directory's lock has made this the only replica.
		all.Run(s.controllersCtx)
	} else {
		all.RunElected(s.controllersCtx)
	}
}
