package tenantstest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// In puts an object in a project. Any other object is the platform's.
func In[T metav1.Object](project string, object T) T {
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{scope.ProjectAnnotation: project}))
	return object
}

type (
	onlyStored struct{ runtime.Object }
	onlyCached struct{ runtime.Object }
)

// OnlyStored marks an object that no informer has seen yet.
func OnlyStored(object runtime.Object) runtime.Object { return onlyStored{Object: object} }

// OnlyCached marks an object that an informer still holds, and storage no longer does.
func OnlyCached(object runtime.Object) runtime.Object { return onlyCached{Object: object} }

func projectOf(object metav1.Object) string { return object.GetAnnotations()[scope.ProjectAnnotation] }

// Fill adds the platform's objects of type T to an informer's store.
func Fill[T clients.Object](t testing.TB, store cache.Store, objects []runtime.Object) {
	for _, object := range cached[T](objects) {
		if projectOf(object) == "" {
			require.NoError(t, store.Add(object))
		}
	}
}

// Reader stands in for a reader of the mirror. It holds the objects that an informer would.
type Reader[T clients.Object] []T

// NewReader picks out the objects of type T.
func NewReader[T clients.Object](objects []runtime.Object) Reader[T] { return cached[T](objects) }

// Get finds an object of a project, or of the platform.
func (r Reader[T]) Get(ctx context.Context, s scope.Scope, namespace, name string) (none T, _ error) {
	for _, object := range r.List(ctx, s, namespace) {
		if object.GetName() == name {
			return object, nil
		}
	}
	return none, apierrors.NewNotFound(schema.GroupResource{}, name)
}

// List returns the objects that a project, or the platform, has in a namespace.
func (r Reader[T]) List(_ context.Context, s scope.Scope, namespace string) []T {
	return slices.DeleteFunc(slices.Clone(r), func(object T) bool { return projectOf(object) != s.Name || object.GetNamespace() != namespace })
}

func cached[T clients.Object](objects []runtime.Object) (copies []T) {
	for _, object := range objects {
		if marked, ok := object.(onlyCached); ok {
			object = marked.Object
		}
		if _, ok := object.(T); ok {
			copies = append(copies, object.DeepCopyObject().(T))
		}
	}
	return copies
}

// RoutedConfig returns a config whose clients get and list objects in the scope of each call's context.
func RoutedConfig(objects ...runtime.Object) *rest.Config {
	return scope.RouteByContext(platformConfig(objects))
}

func platformConfig(objects []runtime.Object) *rest.Config {
	return &rest.Config{Host: "http://storage.invalid", Transport: storage(objects), QPS: -1}
}

// storage answers gets and lists from memory.
type storage []runtime.Object

func (s storage) RoundTrip(req *http.Request) (*http.Response, error) {
	in, path, err := scope.ParsePath(req.URL.EscapedPath())
	if err != nil {
		return nil, err
	}
	info, err := requestInfo(httptest.NewRequest(req.Method, path, nil))
	if err != nil {
		return nil, err
	}
	selector, err := labels.Parse(req.URL.Query().Get("labelSelector"))
	if err != nil {
		return nil, err
	}
	found, w := s.find(in, info, selector), httptest.NewRecorder()
	switch {
	case info.Verb == "list":
		responsewriters.WriteRawJSON(http.StatusOK, map[string]any{"items": found}, w)
	case info.Verb != "get":
		apistatus.Write(w, apistatus.Errorf(http.StatusMethodNotAllowed, "a test's storage cannot %s", info.Verb))
	case len(found) == 0:
		apistatus.Write(w, apistatus.Errorf(http.StatusNotFound, "%s %q not found", info.Resource, info.Name))
	default:
		responsewriters.WriteRawJSON(http.StatusOK, found[0], w)
	}
	return w.Result(), nil
}

func (s storage) find(in scope.Scope, info *apirequest.RequestInfo, selector labels.Selector) (found []metav1.Object) {
	for _, candidate := range s {
		if marked, ok := candidate.(onlyStored); ok {
			candidate = marked.Object
		}
		object, ok := candidate.(metav1.Object)
		if !ok {
			continue // It is only cached.
		}
		home := scope.ForPlatform()
		if project := projectOf(object); project != "" {
			home = scope.ForProject(project)
		}
		resource := strings.ToLower(reflect.TypeOf(object).Elem().Name()) + "s"
		// The path of a namespace gives its name as the namespace too.
		inNamespace := object.GetNamespace() == info.Namespace || resource == kinds.Namespaces.Resource
		named := info.Name == "" || info.Name == object.GetName()
		if home == in && resource == info.Resource && inNamespace && named && selector.Matches(labels.Set(object.GetLabels())) {
			found = append(found, object)
		}
	}
	return found
}

// requestInfo reads a request that has no tenant prefix, as upstream's chain does.
func requestInfo(req *http.Request) (*apirequest.RequestInfo, error) {
	factory := apirequest.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	return factory.NewRequestInfo(req)
}
