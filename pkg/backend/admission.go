// Package backend helps a k8s.io/apiserver program to serve tenantplane's projects.
package backend

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/namespace/lifecycle"
	genericapiserver "k8s.io/apiserver/pkg/server"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/restmapper"
	"k8s.io/component-base/featuregate"

	"github.com/tenantplane/tenantplane/internal/admission/lanes"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// rediscoverEvery is how soon a policy's parameters can be of a new kind. It is upstream's interval.
const rediscoverEvery = 30 * time.Second

// AddAdmission makes a backend run the platform's admission webhooks and policies. Call it after the other options
// have been applied to config, in place of options.ApplyTo.
//
// The stock plugins look a request's namespace up at the platform. These look in the request's own project.
func AddAdmission(config *genericapiserver.RecommendedConfig, options *genericoptions.AdmissionOptions) error {
	platform, platformErr := kubernetes.NewForConfig(config.ClientConfig)
	routed, routedErr := kubernetes.NewForConfig(scope.RouteByContext(config.ClientConfig))
	parameters, parametersErr := dynamic.NewForConfig(config.ClientConfig)
	if err := errors.Join(platformErr, routedErr, parametersErr); err != nil {
		return err
	}
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(platform.Discovery()))
	webhookAuth := webhook.NewDefaultAuthenticationInfoResolverWrapper(nil, config.EgressSelector, config.LoopbackClientConfig, config.TracerProvider)
	template, gates := config.Config, cmp.Or[featuregate.FeatureGate](config.FeatureGate, utilfeature.DefaultFeatureGate)
	build := func(from lanes.Sources) (admission.Interface, error) {
		// ApplyTo writes to its options and to a config. The hook that it adds only refreshes the mapper that we replace.
		own, applied := *options, template
		// tenantplane has checked the namespace.
		own.DisablePlugins = append(slices.Clone(own.DisablePlugins), lifecycle.PluginName)
		applied.PostStartHooks = map[string]genericapiserver.PostStartHookConfigEntry{}
		applied.Authorization.Authorizer = from.Authorizer
		err := own.ApplyTo(&applied, from.Informers, from.Client, parameters, gates, config.EffectiveVersion,
			lanes.Initializer{Mapper: mapper, WebhookAuth: webhookAuth, Manifests: from.Manifests})
		return applied.AdmissionControl, err
	}
	namespace := func(ctx context.Context, name string) (*corev1.Namespace, error) {
		if tenant, _ := scope.From(ctx); !tenant.IsProject() {
			ctx = scope.WithScope(ctx, scope.ForPlatform())
		}
		return routed.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	}
	sources := lanes.Sources{Informers: config.SharedInformerFactory, Client: platform, Authorizer: config.Authorization.Authorizer, Stopped: config.DrainedNotify()}
	plugins, err := lanes.NewByPlace(build, sources, namespace, platform)
	if err != nil {
		return err
	}
	config.AdmissionControl = inCallersTenant{ByPlace: plugins}
	return config.AddPostStartHook("follow-admission-configuration", func(hook genericapiserver.PostStartHookContext) error {
		plugins.Registrations.Start(sources.Stopped)
		go wait.UntilWithContext(hook, mapper.ResetWithContext, rediscoverEvery)
		return nil
	})
}

// inCallersTenant takes the tenant from the user's extras, which only the front proxy can set.
type inCallersTenant struct{ *lanes.ByPlace }

func (p inCallersTenant) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	tenant, err := scope.FromExtras(a.GetUserInfo().GetExtra())
	if err != nil {
		return err
	}
	return p.ByPlace.Admit(scope.WithScope(ctx, tenant), a, o)
}

func (p inCallersTenant) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	tenant, err := scope.FromExtras(a.GetUserInfo().GetExtra())
	if err != nil {
		return err
	}
	return p.ByPlace.Validate(scope.WithScope(ctx, tenant), a, o)
}
