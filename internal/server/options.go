package server

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/labels"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	genericfeatures "k8s.io/apiserver/pkg/features"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	cliflag "k8s.io/component-base/cli/flag"
	logsapi "k8s.io/component-base/logs/api/v1"
	controlplaneoptions "k8s.io/kubernetes/pkg/controlplane/apiserver/options"
	"k8s.io/kubernetes/pkg/kubeapiserver/authorizer/modes"

	"github.com/tenantplane/tenantplane/featuregates"
	"github.com/tenantplane/tenantplane/internal/admission"
	"github.com/tenantplane/tenantplane/internal/backends"
	"github.com/tenantplane/tenantplane/internal/backends/readcache"
	"github.com/tenantplane/tenantplane/internal/customers/signup"
	"github.com/tenantplane/tenantplane/internal/datadir/embeddedetcd"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
)

const defaultDataDir = ".tenantplane"

type options struct {
	upstream *controlplaneoptions.Options
	// given is the command line.
	given *pflag.FlagSet

	dataDir, pkiDir    string
	demo               bool
	policyPaths        []string
	endpoints          backends.Endpoints
	etcdQuota          resource.QuantityValue
	assumedQuota       resource.QuantityValue
	mirrorBytes        resource.QuantityValue
	historyBytes       resource.QuantityValue
	historyDatabase    secretFlag
	limits             limits.Defaults
	organizationFactor int64
	stallTimeout       time.Duration
	signUp             signup.Options
	ownAPIs            ownAPIOptions
	backups            embeddedetcd.Schedule
	readCache          readcache.Options
}

func newOptions() *options {
	gates := utilfeature.DefaultMutableFeatureGate
	utilruntime.Must(errors.Join(
		featuregates.AddTo(gates),
		logsapi.AddFeatureGates(gates),
		// These two serve the peer proxy, which would forward a tenant's request without its prefix.
		gates.OverrideDefault(genericfeatures.UnknownVersionInteroperabilityProxy, false),
		gates.OverrideDefault(genericfeatures.APIServerIdentity, false),
		// These two serve upstream's watch cache, which the mirror replaces. The first would still cost an etcd watch.
		gates.OverrideDefault(genericfeatures.ListFromCacheSnapshot, false),
		gates.OverrideDefault(genericfeatures.DetectCacheInconsistency, false),
	))

	upstream := controlplaneoptions.NewOptions()
	upstream.SecureServing.BindAddress = net.IPv4(127, 0, 0, 1)
	upstream.SecureServing.ServerCert.CertDirectory = ""
	// Without these, an open watch or an idle connection holds up a shutdown for a minute.
	upstream.GenericServerRunOptions.ShutdownWatchTerminationGracePeriod = 3 * time.Second
	upstream.GenericServerRunOptions.ShutdownSendRetryAfter = true
	o := &options{
		upstream:     upstream,
		endpoints:    backends.Endpoints{},
		etcdQuota:    resource.QuantityValue{Quantity: resource.MustParse("8Gi")},
		assumedQuota: resource.QuantityValue{Quantity: *resource.NewQuantity(etcdclient.DefaultQuota, resource.BinarySI)},
		historyBytes: resource.QuantityValue{Quantity: resource.MustParse("64Mi")},
		limits:       limits.NewDefaults(),
	}
	admission.LimitPlugins(upstream.Admission.GenericAdmission, o.ownAPIs.converters.NewPlatformPlugin)
	return o
}

func (o *options) flags() (sections cliflag.NamedFlagSets) {
	fs := sections.FlagSet("tenantplane")
	fs.StringVar(&o.dataDir, "data-dir", defaultDataDir, "The directory for embedded etcd, certificates and admin.kubeconfig.")
	fs.StringVar(&o.pkiDir, "pki-dir", "", "The directory of the keys that replicas share. (default DATA-DIR/pki)")
	fs.BoolVar(&o.demo, "demo", false, "Create an organization and a project named demo, and write demo.kubeconfig.")
	fs.StringArrayVar(&o.policyPaths, "discovery-policy", nil, "A file or a directory of discovery policies, reloaded on change. May repeat.")
	fs.Var(o.endpoints, "service-endpoint", "Where a backend's or a webhook's service is, in place of NAME.NAMESPACE.svc. May repeat.")
	fs.Var(&o.etcdQuota, "embedded-etcd-quota", "The size at which embedded etcd refuses writes.")
	fs.Var(&o.assumedQuota, "etcd-quota", "An outside etcd's --quota-backend-bytes. It is used only if etcd does not say, as before version 3.6.")
	fs.StringVar(&o.backups.Folder, "backup-dir", "", "A directory to back embedded etcd up to, on a schedule.")
	fs.DurationVar(&o.backups.Interval, "backup-interval", 6*time.Hour, "How often to take a backup, with --backup-dir.")
	fs.IntVar(&o.backups.Keep, "backup-keep", 8, "How many scheduled backups to keep.")
	fs.Var(&o.mirrorBytes, "mirror-bytes", "How much memory holds projects' objects. Past it, those of the projects that were used longest ago are read from etcd again. "+
		"(default a quarter of the memory limit)")
	fs.Var(&o.historyBytes, "watch-history-bytes", "How much memory holds recent changes, from which watches resume. The tenant that writes most loses its history first.")
	fs.Var(&o.historyDatabase, "history-database", "A PostgreSQL database for tenants' activity and old values, which replicas share, or none. "+
		"The password may come from PGPASSWORD. (default: with embedded etcd, a file in DATA-DIR; otherwise none)")
	fs.StringVar(&o.signUp.Plan, "signup-plan", "", "A Plan. With it, every person who can sign in may create an organization, which gets that plan.")
	fs.IntVar(&o.signUp.MaxPerUser, "max-organizations-per-user", 3,
		"How many organizations one user may create, unless they may also update Organizations. One that is deleted counts for 90 more days.")
	o.limits.AddFlags(fs)
	fs.Int64Var(&o.organizationFactor, "organization-budget-factor", 4,
		"How many times a project's requests, watches and writes an organization may use, over all its projects. For memory it is half of this.")
	fs.DurationVar(&o.stallTimeout, "client-stall-timeout", 30*time.Second, "How long a client may read nothing of its answer before it is cut off.")
	o.ownAPIs.addFlags(fs)
	fs.IntVar(&o.readCache.MaxInformers, "backend-read-cache-max-informers", 256, "How many pairs of tenant and resource the backend read cache may follow.")
	fs.DurationVar(&o.readCache.IdleTimeout, "backend-read-cache-idle-timeout", 5*time.Minute, "How long the backend read cache keeps an informer that nobody reads.")

	o.addUpstreamFlags(&sections)
	mode := sections.FlagSet("authorization").Lookup("authorization-mode")
	mode.Usage = "The authorizers to ask, in order, from RBAC, Webhook, ABAC, AlwaysAllow and AlwaysDeny. (default RBAC)"
	sections.FlagSet("secure serving").Lookup("cert-dir").Usage = "The directory in which to keep the serving certificate, as apiserver.crt and apiserver.key. " +
		"One that is already there is used. --tls-cert-file overrides this. (default in DATA-DIR)"
	etcd := sections.FlagSet("etcd")
	etcd.Lookup("watch-cache").Usage = "Keep stored objects in memory. If false, lists and watches read them from etcd, " +
		"except for namespaces, RBAC and platform-wide kinds."
	etcd.Lookup("watch-cache-sizes").Usage = "Resources to leave out of memory as --watch-cache=false does, each as RESOURCE[.GROUP]#0. Other sizes have no effect."
	return sections
}

// validate reports every mistake in the flags that upstream does not know to be one.
func (o *options) validate() error {
	_, badHistory := o.historyLocation()
	errs := []error{o.limits.Validate(), o.validateUpstream(), badHistory}
	check := func(bad bool, format string, args ...any) {
		if bad {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	for _, limit := range []struct {
		flag  string
		value int64
	}{
		{flag: "max-organizations-per-user", value: int64(o.signUp.MaxPerUser)},
		{flag: "backup-keep", value: int64(o.backups.Keep)},
		{flag: "organization-budget-factor", value: o.organizationFactor},
		{flag: "client-stall-timeout", value: int64(o.stallTimeout)},
		{flag: "backend-read-cache-max-informers", value: int64(o.readCache.MaxInformers)},
		{flag: "backend-read-cache-idle-timeout", value: int64(o.readCache.IdleTimeout)},
	} {
		check(limit.value <= 0, "--%s must be more than zero", limit.flag)
	}
	for _, size := range []struct {
		flag  string
		bytes int64
	}{
		{flag: "embedded-etcd-quota", bytes: o.etcdQuota.Value()},
		{flag: "etcd-quota", bytes: o.assumedQuota.Value()},
		{flag: "mirror-bytes", bytes: o.mirrorBytes.Value()},
		{flag: "watch-history-bytes", bytes: o.historyBytes.Value()},
		{flag: "project-apis-cache-bytes", bytes: o.ownAPIs.cacheBytes.Value()},
	} {
		// 512m is half a byte.
		check(o.given.Changed(size.flag) && size.bytes < 1<<10, "--%s must be at least 1Ki: write a size as 512Mi or 2Gi", size.flag)
	}
	gates := utilfeature.DefaultFeatureGate
	check(o.backups.Interval < time.Second, "--backup-interval must be at least a second")
	check(o.backups.Folder != "" && len(o.upstream.Etcd.StorageConfig.Transport.ServerList) > 0,
		"--backup-dir is for embedded etcd: back up an outside etcd with its own tools")
	check(len(content.IsLabelValue(o.signUp.Plan)) > 0, "--signup-plan must be the name of a Plan")
	check(o.dataDir == "", "--data-dir must not be empty")
	check(gates.Enabled(featuregates.DiscoveryContextEnforcement) && !gates.Enabled(featuregates.DiscoveryContextFilter),
		"the %s gate needs the %s gate", featuregates.DiscoveryContextEnforcement, featuregates.DiscoveryContextFilter)
	check(o.demo && o.upstream.Authentication.ClientCert.ClientCA != "", "--demo signs in with the built-in CA, which --client-ca-file replaces")
	return errors.Join(errs...)
}

// applyDefaults sets those of upstream's options whose default depends on other flags.
func (o *options) applyDefaults() {
	if authorization := o.upstream.Authorization; len(authorization.Modes) == 0 && authorization.AuthorizationConfigurationFile == "" {
		authorization.Modes = []string{modes.ModeRBAC}
	}
	// Upstream has no limit. An outside signer states its own.
	if accounts := o.upstream.Authentication.ServiceAccounts; accounts.MaxExpiration == 0 && o.upstream.ServiceAccountSigningEndpoint == "" {
		accounts.MaxExpiration = 365 * 24 * time.Hour
	}
	// Upstream would look for a default route, and fail on a machine with none.
	if serving := o.upstream.GenericServerRunOptions; serving.AdvertiseAddress == nil || serving.AdvertiseAddress.IsUnspecified() {
		serving.AdvertiseAddress = o.localAddress()
	}
	if m := o.upstream.Metrics; len(m.AllowListMapping) > 0 || m.AllowListMappingManifest == "" {
		m.AllowListMapping = labels.Merge(boundedLabels(), m.AllowListMapping)
	}
}

// boundedLabels is for the two metrics that upstream labels with a URL's text, before it knows who is calling.
// Any other value becomes "unexpected".
func boundedLabels() labels.Set {
	groups, versions, resources := []string{""}, []string{""}, []string{""}
	for _, r := range catalog.BuiltIn() {
		groups, versions, resources = append(groups, r.Group), append(versions, r.Version), append(resources, r.Resource)
	}
	allowed := labels.Set{}
	for label, values := range map[string][]string{"group": groups, "version": versions, "resource": resources, "subresource": catalog.CommonSubresources} {
		for _, metric := range []string{"apiserver_request_terminations_total", "apiserver_request_aborts_total"} {
			allowed[metric+","+label] = strings.Join(values, ",")
		}
	}
	return allowed
}

// localAddress is where this machine reaches the server.
func (o *options) localAddress() net.IP {
	if bound := o.upstream.SecureServing.BindAddress; bound != nil && !bound.IsUnspecified() {
		return bound
	}
	return net.IPv4(127, 0, 0, 1)
}
