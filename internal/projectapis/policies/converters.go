package policies

import (
	"context"
	"io"
	"maps"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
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
	"k8s.io/klog/v2"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/request"
)

// Converters tells a mutating policy how to merge into an object. Upstream looks only in the platform's
// OpenAPI, and refuses a write of any kind that is not there. So one wildcard policy would stop every project's own kinds.
type Converters struct {
	// These must be set before any request is admitted. The caller runs Platform.
	Platform patch.TypeConverterManager
	Index    *projectapis.Index
	Cache    *projectapis.Cache
}

func (c *Converters) forRequest(ctx context.Context) patch.TypeConverterManager {
	return requestConverters{TypeConverterManager: c.Platform, Converters: c, ctx: ctx}
}

type requestConverters struct {
	patch.TypeConverterManager
	*Converters
	ctx context.Context
}

func (r requestConverters) GetTypeConverter(kind schema.GroupVersionKind) managedfields.TypeConverter {
	if kind.GroupKind() == (schema.GroupKind{Group: "autoscaling", Kind: "Scale"}) {
		return managedfields.NewDeducedTypeConverter() // No document has this group, and a Scale has no list to merge.
	}
	own := projectapis.OfRequest(r.ctx).Kind(request.From(r.ctx).Resource.GroupResource())
	if own == nil || !own.IsEstablished() {
		return r.Platform.GetTypeConverter(kind)
	}
	size := projectapis.Size{Kept: own.Cost.Heap().Kept / 2, Building: own.Cost.Heap().Building}
	// Given none, upstream answers 503.
	converter, _ := projectapis.Get(r.ctx, r.Cache, converterKey(own.Hash), size, func() (managedfields.TypeConverter, error) {
		crd, err := r.Index.CRD(r.ctx, own)
		if err != nil {
			return nil, err
		}
		return typeConverterOf(crd), nil
	})
	return converter
}

type converterKey projectapis.Hash

// typeConverterOf falls back, as upstream's handler does, to a converter that takes every list for atomic.
func typeConverterOf(crd *apiextensionsv1.CustomResourceDefinition) managedfields.TypeConverter {
	models := map[string]*spec.Schema{}
	for _, version := range crd.Spec.Versions {
		if document, err := builder.BuildOpenAPIV3(crd, version.Name, builder.Options{StripValueValidation: true, StripNullable: true}); err == nil {
			maps.Copy(models, document.Components.Schemas)
		}
	}
	converter, err := managedfields.NewTypeConverter(models, false)
	if err != nil {
		klog.V(2).InfoS("A project's own kind has no schema to merge by", "reason", err)
		return managedfields.NewDeducedTypeConverter()
	}
	return converter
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
