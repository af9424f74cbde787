package server

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission/plugin/namespace/lifecycle"
	apiserverapi "k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/server/egressselector"
	serverstorage "k8s.io/apiserver/pkg/server/storage"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubeapiserver/authorizer/modes"

	"github.com/tenantplane/tenantplane/internal/auth/tokenfile"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

// Each of upstream's flags works, or is named here. testdata/upstream-flags.txt records the decision for every one.

// droppedFlags would do nothing here, since there are no Pods, Services, peer proxy, watch cache or coordinated elections.
var droppedFlags = sets.New(
	"coordinated-leadership-lease-duration", "coordinated-leadership-renew-deadline", "coordinated-leadership-retry-period",
	"default-not-ready-toleration-seconds", "default-unreachable-toleration-seconds", "max-connection-bytes-per-sec",
	"default-watch-cache-size", "storage-initialization-timeout", "etcd-db-metric-poll-interval",
	"enable-aggregator-routing", "peer-advertise-ip", "peer-advertise-port",
)

// refusedFlags stop the start, for these reasons, unless they are empty.
var refusedFlags = map[string]string{
	"etcd-servers-overrides": "limits and deletion need all of a project in one etcd",
	"peer-ca-file":           "the peer proxy would forward a tenant's request without its prefix",
}

// addUpstreamFlags leaves out those that are dropped, and says in --help which are refused.
func (o *options) addUpstreamFlags(sections *cliflag.NamedFlagSets) {
	var all cliflag.NamedFlagSets
	o.upstream.AddFlags(&all)
	for _, name := range all.Order {
		all.FlagSets[name].VisitAll(func(flag *pflag.Flag) {
			if reason, refused := refusedFlags[flag.Name]; refused {
				flag.Usage = "Not supported: " + reason + "."
			}
			if !droppedFlags.Has(flag.Name) {
				sections.FlagSet(name).AddFlag(flag)
			}
		})
	}
}

func (o *options) warnOfIgnoredFlags() {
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
