package server

import (
	"context"
	"errors"
	"io"
	"net"

	etcdkubernetes "go.etcd.io/etcd/client/v3/kubernetes"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	migrationv1 "k8s.io/api/storagemigration/v1"
	apiextensionsapiserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/egressselector"
	serverstorage "k8s.io/apiserver/pkg/server/storage"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	aggregatorapiserver "k8s.io/kube-aggregator/pkg/apiserver"
	aggregatorscheme "k8s.io/kube-aggregator/pkg/apiserver/scheme"
	apiregistrationclient "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	"k8s.io/kubernetes/pkg/controlplane"
	controlplaneapiserver "k8s.io/kubernetes/pkg/controlplane/apiserver"
	controlplaneoptions "k8s.io/kubernetes/pkg/controlplane/apiserver/options"
	kubefeatures "k8s.io/kubernetes/pkg/features"
	generatedopenapi "k8s.io/kubernetes/pkg/generated/openapi"
	"k8s.io/kubernetes/pkg/serviceaccount"

	"github.com/tenantplane/tenantplane/featuregates"
	"github.com/tenantplane/tenantplane/internal/admission"
	"github.com/tenantplane/tenantplane/internal/admission/lanes"
	"github.com/tenantplane/tenantplane/internal/admission/protection"
	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/backends"
	"github.com/tenantplane/tenantplane/internal/backends/readcache"
	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/customers/heldnames"
	"github.com/tenantplane/tenantplane/internal/customers/signup"
	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/credentials"
	"github.com/tenantplane/tenantplane/internal/datadir/embeddedetcd"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/livepolicy"
	"github.com/tenantplane/tenantplane/internal/history"
	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/projectapis/router"
	"github.com/tenantplane/tenantplane/internal/providers"
	"github.com/tenantplane/tenantplane/internal/providers/flat"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/server/version"
	"github.com/tenantplane/tenantplane/internal/serving/connections"
	"github.com/tenantplane/tenantplane/internal/serving/fairness"
	"github.com/tenantplane/tenantplane/internal/serving/gate"
	"github.com/tenantplane/tenantplane/internal/serving/guard"
	"github.com/tenantplane/tenantplane/internal/serving/strangers"
	"github.com/tenantplane/tenantplane/internal/serving/streams"
	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// assembly holds the server's components. Each group is set by the step that it names.
type assembly struct {
	options     *options
	completed   controlplaneoptions.CompletedOptions
	dir         datadir.Dir
	credentials *credentials.Files
	out         io.Writer
	embedded    *embeddedetcd.Embedded // Nil with --etcd-servers.
	mirrorBytes int64
	budgets     *budget.Book
	connections *connections.Table
	// stopping ends when a shutdown can wait for requests no longer.
	stopping context.Context

	// configureGeneric
	generic     *genericapiserver.Config
	informers   informers.SharedInformerFactory
	tokenGetter *auth.TokenGetter

	// connectEtcd and prepareEtcd
	etcd         *etcdkubernetes.Client
	members      *etcdclient.Members
	reclaimer    *embeddedetcd.Reclaimer // Nil with --etcd-servers.
	trust        etcdclient.Trust
	installation etcdclient.Installation

	// connect
	platform     *clients.Set
	routedConfig *rest.Config
	routed       kubernetes.Interface
	routedOwn    *clients.Tenantplane
	metadata     metadata.Interface
	dynamic      dynamic.Interface
	crdClient    apiextensionsclient.CustomResourceDefinitionInterface
	apiServices  apiregistrationclient.APIServiceInterface

	// createMirror
	source      objects.Source
	gate        *gate.Gate
	usage       *usage.Ledger
	room        *usage.Room
	directory   *directory.Directory
	terminating clients.Informer[*corev1.Namespace]
	namespaces  *admission.Namespaces
	rbacStores  *auth.Stores
	bindings    *auth.Bindings
	suspensions *customers.Suspensions
	ownAPIs     *projectapis.Index

	// createHistory
	history   *history.History
	historyAt database.Location

	// createComponents
	catalog    *catalog.Catalog
	resolver   *resources.Resolver
	policy     *livepolicy.Policy
	backends   *backends.Registry
	caller     backends.Caller
	tenancy    *storage.Tenancy
	providers  *providers.Providers
	flat       *flat.Cluster
	readCache  *readcache.Cache                                        // Nil with the gate off.
	migrations *clients.Informer[*migrationv1.StorageVersionMigration] // Nil with that API off.

	// configureAuth
	rbac       *auth.RBAC
	authorizer *auth.Authorizer
	lanes      *lanes.ByPlace
	strangers  *strangers.Strangers
	protection *protection.Guard
	heldNames  *heldnames.Holds
	signUps    *signup.SignUps
	guard      *guard.Guard
	streams    *streams.Streams

	// createRouter
	router            *router.Router
	admissionPolicies clients.Informer[*admissionv1.ValidatingAdmissionPolicy]

	// createServers
	aggregator *aggregatorapiserver.APIAggregator
	crds       clients.CRDInformer
	fairness   *fairness.Controller

	// serve
	monitor *backends.Monitor
}

// build wires the server. The order matters, because upstream's Create*Config functions
// copy the generic config as it stands when they are called.
func (a *assembly) build(storageFactory *serverstorage.DefaultStorageFactory, files *livepolicy.Files) error {
	if err := a.connect(); err != nil {
		return err
	}
	a.tokenGetter.Client = a.routed.CoreV1()
	if err := a.createMirror(); err != nil {
		return err
	}
	if err := a.createHistory(); err != nil {
		return err
	}
	if err := a.createComponents(files); err != nil {
		return err
	}
	if err := a.configureAuth(); err != nil {
		return err
	}
	a.createRouter()
	a.generic.RESTOptionsGetter = a.stored(a.generic.RESTOptionsGetter)
	return a.createServers(storageFactory)
}

func (a *assembly) configureGeneric() (storageFactory *serverstorage.DefaultStorageFactory, err error) {
	a.tokenGetter = &auth.TokenGetter{}
	a.completed.Authentication.ServiceAccounts.OptionalTokenGetter = func(informers.SharedInformerFactory) serviceaccount.ServiceAccountTokenGetter {
		return a.tokenGetter
	}
	// Nothing here would sign a certificate request or enforce a quota.
	served := controlplane.DefaultGenericAPIResourceConfigSource()
	served.EnableVersions(migrationv1.SchemeGroupVersion)
	served.DisableVersions(certificatesv1.SchemeGroupVersion)
	served.DisableResources(corev1.SchemeGroupVersion.WithResource("resourcequotas"))

	schemes := []*runtime.Scheme{legacyscheme.Scheme, apiextensionsapiserver.Scheme, aggregatorscheme.Scheme, customers.Scheme}
	a.generic, a.informers, storageFactory, err = controlplaneapiserver.BuildGenericConfig(a.completed, schemes, served, customers.WithOpenAPI(generatedopenapi.GetOpenAPIDefinitions), nil)
	if err != nil {
		return nil, err
	}
	if err := checkServed(a.generic.MergedResourceConfig, a.embedded == nil); err != nil {
		return nil, err
	}
	a.generic.EffectiveVersion = version.Effective{EffectiveVersion: a.generic.EffectiveVersion}
	listener := a.connections.Listen(a.generic.SecureServing.Listener)
	a.generic.SecureServing.Listener = connections.WithHangUp(a.stopping, listener, a.generic.ShutdownSendRetryAfter, a.options.stallTimeout)
	// Tokens in Secrets are never issued here, so there are none to track.
	a.generic.DisabledPostStartHooks.Insert("start-legacy-token-tracking-controller")
	return storageFactory, nil
}

// noAddresses keeps a replica's own address out of /api, so that every replica gives the same bytes.
type noAddresses struct{}

func (noAddresses) ServerAddressByClientCIDRs(net.IP) []metav1.ServerAddressByClientCIDR {
	return []metav1.ServerAddressByClientCIDR{}
}

func (a *assembly) connect() error {
	loopback := rest.CopyConfig(a.generic.LoopbackClientConfig)
	// A request that calls the server gives its turn back, since the call may need that very turn.
	loopback.Wrap(request.Transport)
	routed := scope.RouteByContext(loopback)
	a.routedConfig = routed
	var errs [7]error
	var own *clients.Set
	var registration *apiregistrationclient.ApiregistrationV1Client
	var extensions *apiextensionsclient.ApiextensionsV1Client
	a.platform, errs[0] = clients.NewSet(loopback)
	a.routed, errs[1] = kubernetes.NewForConfig(routed)
	a.metadata, errs[2] = clients.NewMetadata(routed)
	a.dynamic, errs[3] = dynamic.NewForConfig(routed)
	registration, errs[4] = apiregistrationclient.NewForConfig(loopback)
	extensions, errs[5] = apiextensionsclient.NewForConfig(routed)
	own, errs[6] = clients.NewSet(routed)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	a.apiServices, a.crdClient, a.routedOwn = registration.APIServices(), extensions.CustomResourceDefinitions(), own.Tenantplane
	return nil
}

func (a *assembly) createComponents(files *livepolicy.Files) error {
	gates := utilfeature.DefaultFeatureGate
	a.catalog = catalog.New()
	a.resolver = &resources.Resolver{Catalog: a.catalog, Projects: a.ownAPIs}
	a.policy = livepolicy.New(gates.Enabled(featuregates.DiscoveryContextFilter), files, a.platform.Tenantplane, a.catalog, a.directory)
	a.providers = providers.New(providers.Dependencies{Source: a.source, Directory: a.directory, Resolver: a.resolver, Usage: a.usage})
	a.flat = flat.New(a.providers, a.gate.HasStarted)
	a.policy.Relabel, a.policy.KeptFrom = a.ownAPIs.Relabel, a.providers.KeptFrom
	a.tenancy = &storage.Tenancy{
		Source: a.source, Directory: a.directory, Resolver: a.resolver, CheckNamespace: a.namespaces.CheckTakes, Usage: a.usage, Room: a.room,
	}
	a.backends = &backends.Registry{Resolver: a.resolver}
	a.caller = backends.Caller{Endpoints: a.options.endpoints, CertFile: a.completed.ProxyClientCertFile, KeyFile: a.completed.ProxyClientKeyFile}
	if a.generic.EgressSelector != nil {
		dial, err := a.generic.EgressSelector.Lookup(egressselector.Cluster.AsNetworkContext())
		if err != nil {
			return err
		}
		if dial != nil {
			a.caller.Dial = &transport.DialHolder{Dial: dial}
		}
	}
	if gates.Enabled(kubefeatures.StorageVersionMigrator) && a.generic.MergedResourceConfig.ResourceEnabled(kinds.Migrations.WithVersion("v1")) {
		source := clients.ListWatch(a.platform.Kube.StoragemigrationV1().StorageVersionMigrations())
		a.migrations = new(clients.NewInformer(source, &migrationv1.StorageVersionMigration{}, kinds.Migrations, nil))
	}
	if gates.Enabled(featuregates.BackendReadCache) {
		a.readCache = readcache.New(a.options.readCache, a.resolver, a.caller)
	}
	return nil
}
