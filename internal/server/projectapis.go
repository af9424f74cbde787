package server

import (
	"github.com/spf13/pflag"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/projectapis/policies"
	"github.com/tenantplane/tenantplane/internal/projectapis/router"
	"github.com/tenantplane/tenantplane/internal/projectapis/stores"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// ownAPIOptions are the flags of projects' own APIs.
type ownAPIOptions struct {
	cacheBytes resource.QuantityValue
	// converters is shared with upstream's admission options, which are made before the server is.
	converters policies.Converters
}

func (o *ownAPIOptions) addFlags(fs *pflag.FlagSet) {
	o.cacheBytes.Quantity = resource.MustParse("256Mi")
	fs.Var(&o.cacheBytes, "project-apis-cache-bytes", "How much memory holds what is compiled from projects' own CRDs and admission policies.")
}

// createRouter comes after configureAuth. The router's storage is set once upstream has made its options for custom resources.
func (a *assembly) createRouter() {
	registered := a.informers.Admissionregistration().V1()
	a.admissionPolicies = clients.Typed[*admissionv1.ValidatingAdmissionPolicy](registered.ValidatingAdmissionPolicies().Informer(), kinds.ValidatingPolicies)
	cache := projectapis.NewCache(a.options.ownAPIs.cacheBytes.Value())
	a.options.ownAPIs.converters = policies.Converters{Platform: patch.NewTypeConverterManager(nil, a.platform.Kube.Discovery().OpenAPIV3()), Index: a.ownAPIs, Cache: cache}
	a.router = &router.Router{
		Index: a.ownAPIs, Cache: cache, HasGrant: a.strangers.HasGrant, Config: a.generic, Series: &router.Series{Resolver: a.resolver, Mirror: a.source.Mirror},
	}
}

func (a *assembly) newProjectPolicies() *policies.Plugin {
	return &policies.Plugin{
		Index: a.ownAPIs, Cache: a.router.Cache, Source: a.source, Authorizer: a.authorizer, Namespace: a.namespaces.Get,
		Converters: &a.options.ownAPIs.converters, BeforeRun: a.router.Series.Touch,
		Parameters: policies.Parameters{Client: a.dynamic, IsWithheld: a.guard.Withholds},
	}
}

func (a *assembly) projectStores() stores.Stores {
	return stores.Stores{Tenancy: a.tenancy, Index: a.ownAPIs, Sees: a.policy.Sees, MayHideVersions: a.policy.MayHideVersions}
}
