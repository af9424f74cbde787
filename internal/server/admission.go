package server

import (
	"slices"

	upstreamadmission "k8s.io/apiserver/pkg/admission"
	genericapiserver "k8s.io/apiserver/pkg/server"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/dynamic"
	kubeoptions "k8s.io/kubernetes/pkg/kubeapiserver/options"

	"github.com/tenantplane/tenantplane/internal/admission"
	"github.com/tenantplane/tenantplane/internal/admission/lanes"
	"github.com/tenantplane/tenantplane/internal/customers/heldnames"
	"github.com/tenantplane/tenantplane/internal/projectapis/definitions"
	"github.com/tenantplane/tenantplane/internal/providers"
	"github.com/tenantplane/tenantplane/internal/providers/flat"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
)

func (a *assembly) newAdmission(
	options *kubeoptions.AdmissionOptions, initializers []upstreamadmission.PluginInitializer, webhookAuth webhook.AuthenticationInfoResolverWrapper,
) (upstreamadmission.Interface, error) {
	dynamicClient, err := dynamic.NewForConfig(a.generic.LoopbackClientConfig)
	if err != nil {
		return nil, err
	}
	template := *a.generic
	build := func(from lanes.Sources) (upstreamadmission.Interface, error) {
		initializers := append(slices.Clone(initializers),
			lanes.Initializer{Mapper: catalog.RESTMapper{Catalog: a.catalog}, WebhookAuth: webhookAuth, Manifests: from.Manifests})
		// ApplyTo writes to its options and to a config. The hook that it adds only refreshes the mapper that we replace.
		config, generic := template, *options.GenericAdmission
		config.PostStartHooks = map[string]genericapiserver.PostStartHookConfigEntry{}
		config.Authorization.Authorizer = from.Authorizer
		own := kubeoptions.AdmissionOptions{GenericAdmission: &generic, PluginNames: options.PluginNames}
		if err := own.ApplyTo(&config, from.Informers, from.Client, dynamicClient, utilfeature.DefaultFeatureGate, config.EffectiveVersion, initializers...); err != nil {
			return nil, err
		}
		return config.AdmissionControl, nil
	}
	sources := lanes.Sources{Informers: a.informers, Client: a.platform.Kube, Authorizer: a.authorizer, Stopped: a.generic.DrainedNotify()}
	a.lanes, err = lanes.NewByPlace(build, sources, a.namespaces.Get, a.platform.Kube)
	if err != nil {
		return nil, err
	}
	return admission.NewChain(admission.Dependencies{
		Directory: a.directory, Namespaces: a.namespaces, Authorizer: a.authorizer, RBAC: a.rbacStores,
		Policy: a.policy, Catalog: a.catalog, Tenancy: a.tenancy, CheckSuspended: a.suspensions.CheckWrite, CheckInGoodStanding: a.checkInGoodStanding,
	}, admission.Plugins{
		Platform: a.lanes, ProjectPolicies: a.newProjectPolicies(), ProjectDefinitions: &definitions.Plugin{Index: a.ownAPIs, Directory: a.directory},
		Protection: a.protection, HeldNames: heldnames.Plugin{Holds: a.heldNames, Authorizer: a.authorizer}, SignUps: a.signUps,
		Providers: upstreamadmission.NewChainHandler(
			providers.Plugin{Providers: a.providers, Authorizer: a.authorizer, RBAC: a.rbac}, flat.Plugin{Cluster: a.flat}),
	}), nil
}
