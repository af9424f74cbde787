package server

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission/plugin/namespace/lifecycle"
	apiserverapi "k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/server/egressselector"
	serverstorage "k8s.io/apiserver/pkg/server/storage"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubeapiserver/authorizer/modes"

	"github.com/tenantplane/tenantplane/internal/auth/tokenfile"
	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

// Each of upstream's flags works, or is named here. testdata/upstream-flags.txt records the decision for every one.

const (
	noPods        = "there are no Pods"
	noPeerProxy   = "replicas do not forward requests to each other"
	noCoordinator = "the server does not coordinate leader elections"
)

// ignoredFlags have no effect, for these reasons. Release 1 started with them, so they get only a warning.
var ignoredFlags = map[string]string{
	"coordinated-leadership-lease-duration":  noCoordinator,
	"coordinated-leadership-renew-deadline":  noCoordinator,
	"coordinated-leadership-retry-period":    noCoordinator,
	"default-not-ready-toleration-seconds":   noPods,
	"default-unreachable-toleration-seconds": noPods,
	"default-watch-cache-size":               "the history of changes is sized by --watch-history-bytes",
	"enable-aggregator-routing":              "there are no Services; use --service-endpoint",
	"etcd-db-metric-poll-interval":           "etcd's size is read when metrics are scraped",
	"max-connection-bytes-per-sec":           "it slows only the streams of Pods, and " + noPods,
	"peer-advertise-ip":                      noPeerProxy,
	"peer-advertise-port":                    noPeerProxy,
	"storage-initialization-timeout":         "the server is never ready before it has read all its data",
}

// refusedFlags stop the start, for these reasons, unless they are empty.
var refusedFlags = map[string]string{
	"etcd-servers-overrides": "limits and deletion need all of a project in one etcd",
	"peer-ca-file":           "the peer proxy would forward a tenant's request without its prefix",
}

// noteUpstreamFlags says in --help which flags do not work.
func noteUpstreamFlags(flags *pflag.FlagSet) {
	for name, reason := range ignoredFlags {
		flags.Lookup(name).Usage = "Has no effect: " + reason + "."
	}
	for name, reason := range refusedFlags {
		flags.Lookup(name).Usage = "Not supported: " + reason + "."
	}
}

func (o *options) warnOfIgnoredFlags() {
	o.given.Visit(func(flag *pflag.Flag) {
		if reason, ignored := ignoredFlags[flag.Name]; ignored {
			klog.Warningf("--%s has no effect: %s", flag.Name, reason)
		}
	})
	if slices.Contains(o.upstream.Admission.GenericAdmission.DisablePlugins, lifecycle.PluginName) {
		klog.Warningf("--disable-admission-plugins has no effect on %s, which is always on", lifecycle.PluginName)
	}
}

// validateUpstream refuses what kube-apiserver could do with its flags, and this server cannot.
func (o *options) validateUpstream() error {
	var errs []error
	o.given.Visit(func(flag *pflag.Flag) {
		if reason, refused := refusedFlags[flag.Name]; refused && flag.Value.String() != flag.DefValue {
			errs = append(errs, fmt.Errorf("--%s is not supported: %s", flag.Name, reason))
		}
	})
	if slices.Contains(o.upstream.Authorization.Modes, modes.ModeNode) {
		errs = append(errs, errors.New("--authorization-mode=Node is not supported: there are no nodes"))
	}
	if file := o.upstream.Authentication.TokenFile.TokenFile; file != "" {
		errs = append(errs, tokenfile.Check(file))
	}
	if o.given.Changed("etcd-servers") {
		errs = append(errs, etcdclient.CheckEndpoints(o.upstream.Etcd.StorageConfig.Transport.ServerList))
	} else {
		errs = append(errs, o.validateForEmbeddedEtcd())
	}
	return errors.Join(errs...)
}

// validateForEmbeddedEtcd refuses the ways of reaching etcd that a Unix socket cannot offer.
func (o *options) validateForEmbeddedEtcd() error {
	var errs []error
	for _, name := range []string{"etcd-cafile", "etcd-certfile", "etcd-keyfile"} {
		if o.given.Lookup(name).Value.String() != "" {
			errs = append(errs, fmt.Errorf("--%s needs --etcd-servers: embedded etcd is reached without TLS", name))
		}
	}
	egress, err := egressselector.ReadEgressSelectorConfiguration(o.upstream.EgressSelector.ConfigFile)
	if err != nil {
		errs = append(errs, fmt.Errorf("--egress-selector-config-file: %w", err))
	} else if egress != nil && slices.ContainsFunc(egress.EgressSelections, proxiesEtcd) {
		errs = append(errs, errors.New("the entry for etcd in --egress-selector-config-file needs --etcd-servers: no proxy can reach embedded etcd"))
	}
	return errors.Join(errs...)
}

func proxiesEtcd(selection apiserverapi.EgressSelection) bool {
	return selection.Name == egressselector.Etcd.String() && selection.Connection.ProxyProtocol != apiserverapi.ProtocolDirect
}

// checkServed refuses a --runtime-config that turns off an API without which the server would never become ready.
func checkServed(served *serverstorage.ResourceConfig, electsLeader bool) error {
	needed := []schema.GroupResource{
		kinds.Namespaces, kinds.ConfigMaps, kinds.Roles, kinds.RoleBindings, kinds.ClusterRoles, kinds.ClusterRoleBindings,
		{Group: kinds.AdmissionGroup, Resource: "mutatingwebhookconfigurations"},
		kinds.ValidatingWebhooks,
		{Group: kinds.AdmissionGroup, Resource: "validatingadmissionpolicies"},
		{Group: kinds.AdmissionGroup, Resource: "validatingadmissionpolicybindings"},
	}
	if utilfeature.DefaultFeatureGate.Enabled(features.MutatingAdmissionPolicy) {
		needed = append(needed,
			schema.GroupResource{Group: kinds.AdmissionGroup, Resource: "mutatingadmissionpolicies"},
			schema.GroupResource{Group: kinds.AdmissionGroup, Resource: "mutatingadmissionpolicybindings"})
	}
	if electsLeader {
		needed = append(needed, kinds.Leases)
	}
	return checkEnabled(served, needed...)
}

func checkEnabled(served *serverstorage.ResourceConfig, needed ...schema.GroupResource) error {
	missing := slices.DeleteFunc(needed, func(r schema.GroupResource) bool { return served.ResourceEnabled(r.WithVersion("v1")) })
	if len(missing) > 0 {
		return fmt.Errorf("--runtime-config turns off %v, which the server needs", missing)
	}
	return nil
}
