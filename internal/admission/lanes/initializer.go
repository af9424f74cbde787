package lanes

import (
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/initializer"
	webhookinitializer "k8s.io/apiserver/pkg/admission/plugin/webhook/initializer"
	"k8s.io/apiserver/pkg/util/webhook"
)

// Initializer runs after upstream's initializers, and replaces what they have set.
type Initializer struct {
	Mapper      meta.RESTMapper
	WebhookAuth webhook.AuthenticationInfoResolverWrapper
	Manifests   *initializer.ManifestLoaders
}

func (i Initializer) Initialize(plugin admission.Interface) {
	if wants, ok := plugin.(initializer.WantsRESTMapper); ok {
		wants.SetRESTMapper(i.Mapper)
	}
	if wants, ok := plugin.(initializer.WantsManifestLoaders); ok {
		wants.SetManifestLoaders(i.Manifests)
	}
	if wants, ok := plugin.(webhookinitializer.WantsAuthenticationInfoResolverWrapper); ok {
		wants.SetAuthenticationInfoResolverWrapper(func(next webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver {
			return CallingFromOutside(i.WebhookAuth(next))
		})
	}
}
