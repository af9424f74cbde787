package server

import (
	"context"
	"errors"
	"fmt"
	"maps"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	genericapifilters "k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/registry/generic"
	genericapiserver "k8s.io/apiserver/pkg/server"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	serverstorage "k8s.io/apiserver/pkg/server/storage"
	"k8s.io/apiserver/pkg/util/notfoundhandler"
	"k8s.io/apiserver/pkg/util/webhook"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	controlplaneapiserver "k8s.io/kubernetes/pkg/controlplane/apiserver"
	authenticationrest "k8s.io/kubernetes/pkg/registry/authentication/rest"
	rbacrest "k8s.io/kubernetes/pkg/registry/rbac/rest"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/backends"
	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// createServers builds upstream's chain: the aggregator, then the built-in kinds, then CRDs.
func (a *assembly) createServers(storageFactory *serverstorage.DefaultStorageFactory) error {
	// Upstream would build one chain of admission plugins, which sees only the platform's namespaces.
	admissionOptions := a.completed.Admission
	a.completed.Admission = nil
	resolver := a.options.endpoints
	builtIn, initializers, err := controlplaneapiserver.CreateConfig(a.completed, a.generic, a.informers, nil, storageFactory, resolver, nil)
	if err != nil {
		return err
	}
	if err := a.credentials.Publish(&builtIn.ClusterAuthenticationInfo); err != nil {
		return err
	}
	webhookAuth := webhook.NewDefaultAuthenticationInfoResolverWrapper(builtIn.ProxyTransport, a.generic.EgressSelector, a.generic.LoopbackClientConfig, a.generic.TracerProvider)
	a.generic.AdmissionControl, err = a.newAdmission(admissionOptions, initializers, webhookAuth)
	if err != nil {
		return err
	}

	// With more than one replica, upstream waits five seconds before it establishes a CRD.
	replicas := 2
	if a.embedded != nil {
		replicas = 1
	}
	extensions, err := controlplaneapiserver.CreateAPIExtensionsConfig(*a.generic, a.informers, initializers, a.completed, replicas, resolver, webhookAuth)
	if err != nil {
		return err
	}
	extensions.GenericConfig.RESTOptionsGetter = a.stored(extensions.GenericConfig.RESTOptionsGetter)
	customResources := extensions.ExtraConfig.CRDRESTOptionsGetter
	extensions.ExtraConfig.CRDRESTOptionsGetter = a.stored(customResources)
	a.router.Storage = func(cost projectapis.Cost) generic.RESTOptionsGetter {
		return a.projectStores().OfKind(customResources, cost)
	}
	backendResolver := backends.StartResolver{Caller: a.caller, Registry: a.backends, HasStarted: a.gate.HasStarted}
	aggregator, err := controlplaneapiserver.CreateAggregatorConfig(*a.generic, a.completed, a.informers, backendResolver, builtIn.ProxyTransport, nil, initializers)
	if err != nil {
		return err
	}
	err = errors.Join(
		checkEnabled(extensions.GenericConfig.MergedResourceConfig, kinds.CRDs),
		checkEnabled(aggregator.GenericConfig.MergedResourceConfig, kinds.APIServices))
	if err != nil {
		return err
	}
	aggregator.ExtraConfig.DisableRemoteAvailableConditionController = true
	aggregator.GenericConfig.RESTOptionsGetter = a.stored(aggregator.GenericConfig.RESTOptionsGetter)
	aggregator.GenericConfig.BuildHandlerChainFunc = a.handlerChain(aggregator.GenericConfig.BuildHandlerChainFunc)

	notFound := notfoundhandler.New(a.generic.Serializer, genericapifilters.NoMuxAndDiscoveryIncompleteKey)
	extensionsServer, err := extensions.Complete().New(genericapiserver.NewEmptyDelegateWithCustomHandler(notFound))
	if err != nil {
		return fmt.Errorf("creating the CRD server: %w", err)
	}
	completed := builtIn.Complete()
	a.generic.DiscoveryAddresses = noAddresses{} // Complete overwrites it.
	builtInServer, err := a.createBuiltInServer(completed, extensionsServer.GenericAPIServer)
	if err != nil {
		return fmt.Errorf("creating the server of built-in kinds: %w", err)
	}
	crds := extensionsServer.Informers.Apiextensions().V1().CustomResourceDefinitions()
	a.crds = clients.Typed[*apiextensionsv1.CustomResourceDefinition](crds.Informer(), kinds.CRDs)
	priorities := controlplaneapiserver.DefaultGenericAPIServicePriorities()
	// Below every CRD, so that a plain `kubectl get plans` still finds an operator's own kind of that name.
	priorities[tenantplane.SchemeGroupVersion] = controlplaneapiserver.APIServicePriority{Group: 900, Version: 1}
	a.aggregator, err = controlplaneapiserver.CreateAggregatorServer(aggregator.Complete(), builtInServer, crds, true, priorities)
	if err != nil {
		return fmt.Errorf("creating the aggregator: %w", err)
	}
	apiServices := a.aggregator.APIRegistrationInformers.Apiregistration().V1().APIServices()
	a.resolver.APIServices = clients.Typed[*apiregistrationv1.APIService](apiServices.Informer(), kinds.APIServices)
	a.resolver.CRDs = a.crds
	a.catalog.Follow(builtInServer.AggregatedLegacyDiscoveryGroupManager, a.aggregator.GenericAPIServer.AggregatedDiscoveryGroupManager)
	return nil
}

func (a *assembly) createBuiltInServer(config controlplaneapiserver.CompletedConfig, next genericapiserver.DelegationTarget) (*genericapiserver.GenericAPIServer, error) {
	server, err := config.New("tenantplane", next)
	if err != nil {
		return nil, err
	}
	providers, err := config.GenericStorageProviders(a.platform.Kube.Discovery())
	if err != nil {
		return nil, err
	}
	for i, provider := range providers {
		switch stock := provider.(type) {
		case rbacrest.RESTStorageProvider:
			providers[i] = auth.StorageProvider{RESTStorageProvider: stock, RBAC: a.rbac}
		case authenticationrest.RESTStorageProvider:
			providers[i] = auth.ReviewProvider{RESTStorageProvider: stock}
		}
	}
	if err := server.InstallAPIs(providers...); err != nil {
		return nil, err
	}
	return server.GenericAPIServer, a.installCustomersAPI(server.GenericAPIServer)
}

func (a *assembly) installCustomersAPI(server *genericapiserver.GenericAPIServer) error {
	stored := a.completed.Etcd.StorageConfig
	stored.Codec, stored.EncodeVersioner, stored.StorageObjectCountTracker = customers.StorageCodec(), tenantplane.SchemeGroupVersion, a.generic.StorageObjectCountTracker
	options := a.completed.Etcd.CreateRESTOptionsGetter(&genericoptions.SimpleStorageFactory{StorageConfig: stored}, a.generic.ResourceTransformers)
	more, providersErr := a.providers.Storage(a.stored(options))
	ofHistory, err := a.historyStorage()
	if err := errors.Join(providersErr, err); err != nil {
		return err
	}
	maps.Copy(more, ofHistory)
	group, err := customers.API{
		Directory: a.directory, Resolver: a.resolver, Bindings: a.bindings, Suspensions: a.suspensions, Usage: a.usage, Mirror: a.source.Mirror,
		ProvidersIn: a.providers.EnrolledBy, IsShown: a.guard.Shows, Routed: a.routedConfig,
		IsKeptFromCaller: func(ctx context.Context, project scope.Scope, r resources.Resource) bool {
			return a.guard.Withholds(project, r.GroupVersionResource) && a.guard.IsBoundByPolicy(ctx, project, r, "list")
		},
	}.Group(a.stored(options), more)
	if err != nil {
		return err
	}
	return server.InstallAPIGroup(group)
}
