package server

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	upstreamadmission "k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/initializer"
	genericapiserver "k8s.io/apiserver/pkg/server"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	kubeoptions "k8s.io/kubernetes/pkg/kubeapiserver/options"

	"github.com/tenantplane/tenantplane/internal/admission"
	"github.com/tenantplane/tenantplane/internal/admission/lanes"
	"github.com/tenantplane/tenantplane/internal/catalog"
)

func (a *assembly) newAdmission(options *kubeoptions.AdmissionOptions, initializers []upstreamadmission.PluginInitializer) (upstreamadmission.Interface, error) {
	dynamicClient, err := dynamic.NewForConfig(a.generic.LoopbackClientConfig)
	if err != nil {
		return nil, err
	}
	template := *a.generic
	initializers = append(slices.Clone(initializers), mapperInitializer{mapper: catalog.RESTMapper{Catalog: a.catalog}})
	build := func(factory informers.SharedInformerFactory, client kubernetes.Interface) (upstreamadmission.Interface, error) {
		// ApplyTo writes to its options and to a config. The hook that it adds only refreshes the mapper that we replace.
		config, generic := template, *options.GenericAdmission
		config.PostStartHooks = map[string]genericapiserver.PostStartHookConfigEntry{}
		own := kubeoptions.AdmissionOptions{GenericAdmission: &generic, PluginNames: options.PluginNames}
		if err := own.ApplyTo(&config, factory, client, dynamicClient, utilfeature.DefaultFeatureGate, config.EffectiveVersion, initializers...); err != nil {
			return nil, err
		}
		return config.AdmissionControl, nil
	}
	upstream, err := lanes.New(build, a.informers, a.platform, a.namespaces.Get)
	if err != nil {
		return nil, err
	}
	return admission.NewChain(admission.Dependencies{
		Directory: a.directory, Namespaces: a.namespaces, Authorizer: a.authorizer, RBAC: a.rbacStores,
		Policy: a.policy, Catalog: a.catalog, MaxProjects: a.options.maxProjects,
	}, upstream), nil
}

type mapperInitializer struct{ mapper meta.RESTMapper }

func (i mapperInitializer) Initialize(plugin upstreamadmission.Interface) {
	if wants, ok := plugin.(initializer.WantsRESTMapper); ok {
		wants.SetRESTMapper(i.mapper)
	}
}
