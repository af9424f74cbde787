package server

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/projectapis/policies"
	"github.com/tenantplane/tenantplane/internal/projectapis/router"
	"github.com/tenantplane/tenantplane/internal/projectapis/stores"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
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
	a.options.ownAPIs.converters.Platform = patch.NewTypeConverterManager(nil, a.platform.Discovery().OpenAPIV3())
	a.router = &router.Router{
		Index: a.ownAPIs, Cache: projectapis.NewCache(a.options.ownAPIs.cacheBytes.Value()), HasGrant: a.strangers.HasGrant, Config: a.generic,
		Series: &router.Series{
			IsPlatformsKind: func(resource schema.GroupResource) bool {
				_, err := a.crdOf(resource)
				return err == nil || resource == keys.OwnKinds || !kinds.IsExtension(resource) ||
					slices.ContainsFunc(a.catalog.Current().Resources, func(r catalog.Resource) bool { return r.GroupResource() == resource })
			},
			IsPlatformsPolicy: func(policy, binding string) bool {
				isStored := func(of schema.GroupResource, name string) bool {
					return a.source.Mirror.Get(a.source.Mirror.Root.Collection(of)+name) != nil
				}
				return strings.HasSuffix(policy, staticPolicySuffix) ||
					isStored(kinds.ValidatingPolicies, policy) && (binding == "" || isStored(kinds.ValidatingBindings, binding)) ||
					isStored(kinds.MutatingPolicies, policy) && (binding == "" || isStored(kinds.MutatingBindings, binding))
			},
		},
	}
}

// staticPolicySuffix ends the name of each policy that upstream reads from a file. The API refuses such a name.
const staticPolicySuffix = ".static.k8s.io"

func (a *assembly) newProjectPolicies() *policies.Plugin {
	return &policies.Plugin{
		Index: a.ownAPIs, Cache: a.router.Cache, Source: a.source, Authorizer: a.authorizer, Namespace: a.namespaces.Get,
		Converters: &a.options.ownAPIs.converters, BeforeRun: a.router.Series.Touch,
		Parameters: policies.Parameters{Client: a.dynamic, IsWithheld: a.guard.Withholds},
	}
}

func (a *assembly) projectStores() stores.Stores {
	return stores.Stores{Tenancy: a.tenancy, Index: a.ownAPIs, Sees: a.policy.Sees}
}
