package router

import (
	"context"
	"net/http"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsapiserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	crdlisters "k8s.io/apiextensions-apiserver/pkg/client/listers/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/projectapis"
)

type handlerKey struct {
	hash projectapis.Hash
	// skipsRules is for the server's own patches. A rule such as `self != oldSelf` would otherwise hold up the
	// garbage collector, and fail the operator's migrations. Upstream lets unchanged values pass the rest of a schema.
	skipsRules bool
}

// compile returns upstream's handler of custom resources, for one CRD. It has no goroutine, and holds nothing of any
// project, so projects with equal CRDs share one. Storage takes the project from each request.
func (r *Router) compile(ctx context.Context, kind *projectapis.Kind, key handlerKey) (http.Handler, error) {
	stored, err := r.Index.CRD(ctx, kind)
	if err != nil {
		return nil, err
	}
	crd, config := forAnyProject(stored), r.Config
	if key.skipsRules {
		for _, version := range crd.Spec.Versions {
			removeRules(version.Schema.OpenAPIV3Schema)
		}
	}
	notFound := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { apistatus.Write(w, errNotFound) })
	// Without a map, even an empty one, server-side apply would take every list for atomic.
	sharedSchemas := map[string]*spec.Schema{}
	// What is left nil serves discovery, establishes CRDs and calls conversion webhooks.
	served, err := apiextensionsapiserver.NewCustomResourceDefinitionHandler(
		nil, nil, onlyCRD{crd: crd}, notFound, r.Storage(kind.Cost), config.AdmissionControl, nil, nil, nil, 1,
		config.Authorization.Authorizer, config.RequestTimeout, time.Duration(config.MinRequestTimeout)*time.Second, sharedSchemas, config.MaxRequestBodyBytes)
	if err != nil {
		return nil, err
	}
	// This makes upstream compile now. Otherwise other projects' requests could wait for its lock while they hold their turns.
	_, err = served.GetCustomResourceListerCollectionDeleter(crd)
	return served, err
}

// forAnyProject keeps only what a kind's hash covers.
func forAnyProject(stored *apiextensionsv1.CustomResourceDefinition) *apiextensionsv1.CustomResourceDefinition {
	crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: stored.Name}, Spec: stored.Spec}
	crd.Status.AcceptedNames = stored.Status.AcceptedNames
	// With a recent time, upstream would hold each create for two seconds.
	crd.Status.Conditions = []apiextensionsv1.CustomResourceDefinitionCondition{{Type: apiextensionsv1.Established, Status: apiextensionsv1.ConditionTrue}}
	// Admission refuses a webhook. This makes sure that the server calls none, whatever is stored.
	crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter}
	for i, version := range crd.Spec.Versions {
		// The server's controllers use the storage version. The router keeps clients from one that is not served.
		crd.Spec.Versions[i].Served = version.Served || version.Storage
	}
	return crd
}

func removeRules(schema *apiextensionsv1.JSONSchemaProps) {
	schema.XValidations = nil
	for name, property := range schema.Properties {
		removeRules(&property)
		schema.Properties[name] = property
	}
	for _, item := range projectapis.ItemsOf(schema) {
		removeRules(item)
	}
}

// onlyCRD is an informer and a lister that hold one CRD for ever. They have only the methods that the handler calls.
type onlyCRD struct {
	cache.SharedIndexInformer
	crd *apiextensionsv1.CustomResourceDefinition
}

func (o onlyCRD) Informer() cache.SharedIndexInformer { return o }

func (o onlyCRD) AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return nil, nil
}

func (o onlyCRD) Lister() crdlisters.CustomResourceDefinitionLister { return o }

func (o onlyCRD) Get(string) (*apiextensionsv1.CustomResourceDefinition, error) { return o.crd, nil }

func (o onlyCRD) List(labels.Selector) ([]*apiextensionsv1.CustomResourceDefinition, error) {
	return []*apiextensionsv1.CustomResourceDefinition{o.crd}, nil
}
