package policies

import (
	"context"
	"io"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission"
	policyconfig "k8s.io/apiserver/pkg/admission/plugin/policy/config"
	policygeneric "k8s.io/apiserver/pkg/admission/plugin/policy/generic"
	"k8s.io/apiserver/pkg/admission/plugin/policy/matching"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/tenantplane/tenantplane/internal/projectapis"
)

// Converters tells a mutating policy how to merge into an object. Upstream looks only in the platform's
// OpenAPI, and refuses a write of any kind that is not there. So one wildcard policy would stop every project's own kinds.
type Converters struct {
	// Platform must be set before any request is admitted. The caller runs it.
	Platform patch.TypeConverterManager
}

func (c *Converters) forRequest(ctx context.Context) patch.TypeConverterManager {
	return requestConverters{TypeConverterManager: c.Platform, ctx: ctx}
}

type requestConverters struct {
	patch.TypeConverterManager
	ctx context.Context
}

func (r requestConverters) GetTypeConverter(kind schema.GroupVersionKind) managedfields.TypeConverter {
	if kind.GroupKind() == (schema.GroupKind{Group: "autoscaling", Kind: "Scale"}) {
		return managedfields.NewDeducedTypeConverter() // No document has this group, and a Scale has no list to merge.
	}
	if own := projectapis.TypeConverterFrom(r.ctx); own != nil {
		return own
	}
	return r.TypeConverterManager.GetTypeConverter(kind)
}

// NewPlatformPlugin returns upstream's MutatingAdmissionPolicy plugin, with a dispatcher that picks the converter for each request.
func (c *Converters) NewPlatformPlugin(configFile io.Reader) (admission.Interface, error) {
	config, err := policyconfig.LoadMutatingConfig(configFile)
	if err != nil {
		return nil, err
	}
	source := func(f informers.SharedInformerFactory, _ kubernetes.Interface, client dynamic.Interface, mapper meta.RESTMapper) policygeneric.Source[mutating.PolicyHook] {
		stored := f.Admissionregistration().V1()
		return policygeneric.NewPolicySource(stored.MutatingAdmissionPolicies().Informer(), stored.MutatingAdmissionPolicyBindings().Informer(),
			mutating.NewMutatingAdmissionPolicyAccessor, mutating.NewMutatingAdmissionPolicyBindingAccessor, compilePlatformsMutating, f, client, mapper)
	}
	dispatcher := func(asked authorizer.UnconditionalAuthorizer, matcher *matching.Matcher, _ kubernetes.Interface) policygeneric.Dispatcher[mutating.PolicyHook] {
		return platformDispatcher{converters: c, authorizer: asked, matcher: matcher}
	}
	plugin := &mutating.Plugin{Plugin: policygeneric.NewPlugin(admission.NewHandler(admission.Create, admission.Update, admission.Connect), source, dispatcher)}
	plugin.SetStaticManifestsDir(config.StaticManifestsDir)
	return plugin, nil
}

type platformDispatcher struct {
	converters *Converters
	authorizer authorizer.UnconditionalAuthorizer
	matcher    *matching.Matcher
}

func (platformDispatcher) Start(context.Context) error { return nil }

func (d platformDispatcher) Dispatch(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces, hooks []mutating.PolicyHook) error {
	if len(hooks) == 0 {
		return nil
	}
	return mutating.NewDispatcher(d.authorizer, d.matcher, d.converters.forRequest(ctx)).Dispatch(ctx, a, o, hooks)
}
