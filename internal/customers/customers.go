// Package customers serves the group tenantplane.io, in which users find their projects, their colleagues and
// their usage, and operators keep plans. It also knows which projects are suspended.
package customers

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/rest"
	genericapiserver "k8s.io/apiserver/pkg/server"
	clientrest "k8s.io/client-go/rest"
	"k8s.io/kube-openapi/pkg/common"
	openapiutil "k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/customers/openapi"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Scheme has the group's one version, which is also its internal one.
var Scheme = func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(tenantplane.AddToScheme(scheme))
	for _, known := range scheme.KnownTypes(tenantplane.SchemeGroupVersion) {
		if known.PkgPath() == reflect.TypeFor[tenantplane.Plan]().PkgPath() {
			scheme.AddKnownTypes(schema.GroupVersion{Group: tenantplane.GroupName, Version: runtime.APIVersionInternal}, reflect.New(known).Interface().(runtime.Object))
		}
	}
	utilruntime.Must(scheme.SetVersionPriority(tenantplane.SchemeGroupVersion))
	// Upstream looks for options, Status and discovery under a bare v1.
	bare := schema.GroupVersion{Version: "v1"}
	metav1.AddToGroupVersion(scheme, bare)
	scheme.AddUnversionedTypes(bare, &metav1.Status{}, &metav1.APIGroup{}, &metav1.APIResourceList{})
	return scheme
}()

var codecs = serializer.NewCodecFactory(Scheme)

// StorageCodec writes the group's objects as JSON.
func StorageCodec() runtime.Codec { return codecs.LegacyCodec(tenantplane.SchemeGroupVersion) }

// withoutProtobuf lets a client that prefers protobuf, which these types lack, fall back to JSON.
type withoutProtobuf struct{ runtime.NegotiatedSerializer }

func (s withoutProtobuf) SupportedMediaTypes() []runtime.SerializerInfo {
	return slices.DeleteFunc(slices.Clone(s.NegotiatedSerializer.SupportedMediaTypes()), func(info runtime.SerializerInfo) bool {
		return info.MediaType == runtime.ContentTypeProtobuf
	})
}

// WithOpenAPI adds the group's types to upstream's.
func WithOpenAPI(upstream common.GetOpenAPIDefinitions) common.GetOpenAPIDefinitions {
	return func(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
		definitions := upstream(ref)
		for name, definition := range openapi.GetOpenAPIDefinitions(func(name string) spec.Ref { return ref(modelName(name)) }) {
			for i, dependency := range definition.Dependencies {
				definition.Dependencies[i] = modelName(dependency)
			}
			definitions[name] = definition
		}
		return definitions
	}
}

// modelName corrects the generator, which names the types of other packages by their import paths.
func modelName(name string) string {
	if strings.Contains(name, "/") {
		return openapiutil.ToRESTFriendlyName(name)
	}
	return name
}

// API is what the group's answers are worked out from.
type API struct {
	Directory   *directory.Directory
	Resolver    *resources.Resolver
	Bindings    *auth.Bindings
	Suspensions *Suspensions
	Mirror      *mirror.Mirror
	Usage       *usage.Ledger
	// Routed is the server's own, routed by context.
	Routed *clientrest.Config
	// ProvidersIn returns the names of those that a project has enrolled with.
	ProvidersIn func(context.Context, scope.Scope) []string
	// IsShown reports whether a project finds one of the platform's resources in its discovery.
	IsShown func(scope.Scope, schema.GroupVersionResource) bool
	// IsKeptFromCaller is true for a kind that an enforced policy does not let the caller list in a project.
	IsKeptFromCaller func(context.Context, scope.Scope, resources.Resource) bool
}

// Group returns the API group, whose plans are stored as options say. more are the resources that other packages serve in it.
func (a API) Group(options generic.RESTOptionsGetter, more map[string]rest.Storage) (*genericapiserver.APIGroupInfo, error) {
	plans, err := a.newPlans(options)
	if err != nil {
		return nil, err
	}
	group := genericapiserver.NewDefaultAPIGroupInfo(tenantplane.GroupName, Scheme, metav1.ParameterCodec, codecs)
	group.NegotiatedSerializer = withoutProtobuf{NegotiatedSerializer: codecs}
	group.VersionedResourcesStorageMap[tenantplane.SchemeGroupVersion.Version] = map[string]rest.Storage{
		kinds.Plans.Resource:       plans,
		kinds.Memberships.Resource: leavable{Resource: a.newMemberships(), api: a},
		kinds.Members.Resource:     a.newMembers(),
		kinds.Usages.Resource:      a.newUsages(),
	}
	maps.Copy(group.VersionedResourcesStorageMap[tenantplane.SchemeGroupVersion.Version], more)
	return &group, nil
}

func (a API) stateOf(ctx context.Context, tenant *tenants.Tenant) (string, error) {
	active, err := a.Suspensions.Of(ctx, tenant)
	return tenant.Phase.State(len(active) > 0), err
}
