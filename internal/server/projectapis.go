package server

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/projectapis/policies"
	"github.com/tenantplane/tenantplane/internal/projectapis/router"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/pkg/scope"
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
		Index: a.ownAPIs, Cache: projectapis.NewCache(a.options.ownAPIs.cacheBytes.Value()), HasGrant: a.hasGrantInProject, Config: a.generic,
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

// hasGrantInProject is also true for whoever may read the project's CRDs by other means, such as a platform grant.
func (a *assembly) hasGrantInProject(ctx context.Context) bool {
	project := request.Scope(ctx)
	caller := request.Caller(ctx)
	if auth.IsAnonymous(caller) {
		return false
	}
	if a.rbac.HasTenantGrant(ctx, project, caller) {
		return true
	}
	decision, _, _ := a.authorizer.Authorize(ctx, authorizer.AttributesRecord{
		User: caller, Verb: "list", ResourceRequest: true, APIGroup: kinds.CRDs.Group, APIVersion: "v1", Resource: kinds.CRDs.Resource,
	})
	return decision == authorizer.DecisionAllow
}

func (a *assembly) newProjectPolicies() *policies.Plugin {
	return &policies.Plugin{
		Index: a.ownAPIs, Cache: a.router.Cache, Source: a.source, Authorizer: a.authorizer, Namespace: a.namespaces.Get,
		Converters: &a.options.ownAPIs.converters, BeforeRun: a.router.Series.Touch,
		Parameters: policies.Parameters{
			Client: a.dynamic, Catalog: a.catalog,
			IsReadable: func(project scope.Scope, resource schema.GroupVersionResource) bool {
				return !a.backends.Serves(resource.GroupVersion()) && (a.truth.Enforced == nil || a.truth.Enforced(project).Shows(resource))
			},
		},
	}
}
