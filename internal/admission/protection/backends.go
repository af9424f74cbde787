package protection

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/tools/pager"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// backendsTimeout is how long a holder's deletion waits for all the backends together.
const backendsTimeout = 5 * time.Second

// Serve is the step that guards backends' objects, which admission never sees.
func (g *Guard) Serve(w http.ResponseWriter, req *http.Request, next request.Next) error {
	if info := request.Info(req.Context()); req.Method == http.MethodDelete && info.Subresource == "" {
		if err := g.checkBackendDeletion(req, info, request.From(req.Context()).Resource.GroupVersionResource); err != nil {
			return err
		}
	}
	return next(w, req)
}

func (g *Guard) checkBackendDeletion(req *http.Request, info *apirequest.RequestInfo, resource schema.GroupVersionResource) error {
	ctx := req.Context()
	caller := request.Caller(ctx)
	if err := g.CheckSuspended(ctx, caller, resource.GroupResource()); err != nil {
		return err
	}
	if g.goesWithItsTenant(ctx, resource.GroupResource(), &metav1.ObjectMeta{Namespace: info.Namespace}) {
		return nil
	}
	defer request.Pause(ctx)()
	var protected metav1.Object
	var err error
	if info.Name == "" {
		selected := metav1.ListOptions{LabelSelector: req.URL.Query().Get("labelSelector"), FieldSelector: req.URL.Query().Get("fieldSelector")}
		protected, err = g.firstProtected(ctx, resource, info.Namespace, selected)
	} else {
		protected, err = g.Client.Resource(resource).Namespace(info.Namespace).Get(ctx, info.Name, metav1.GetOptions{})
	}
	var failure apierrors.APIStatus
	switch {
	case errors.As(err, &failure) && !apierrors.IsUnexpectedServerError(err) && (failure.Status().Code >= http.StatusInternalServerError || apierrors.IsTooManyRequests(err)):
		return err
	case err != nil, protected == nil:
		return nil // The backend has nothing to show.
	case isProtected(protected):
		return refusalOf(resource.GroupResource(), protected.GetName(), "this object")
	default:
		return g.checkNotCollected(ctx, caller, resource.GroupResource(), protected)
	}
}

func (g *Guard) firstProtected(ctx context.Context, resource schema.GroupVersionResource, namespace string, selected metav1.ListOptions) (first metav1.Object, _ error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return g.Client.Resource(resource).Namespace(namespace).List(ctx, options)
	})
	pages.PageBufferSize = 0
	err := pages.EachListItem(ctx, selected, func(item runtime.Object) error {
		if object := item.(*metav1.PartialObjectMetadata); first == nil && isProtected(object) {
			first = object.DeepCopy()
		}
		return nil
	})
	return first, err
}

// findInBackends only warns of a backend that does not answer, or no project could be deleted while any backend was down.
func (g *Guard) findInBackends(ctx context.Context, in scope.Scope, namespace string) string {
	defer request.Pause(ctx)()
	// The request's own context has a budget, which only one goroutine may use.
	asking, cancel := context.WithTimeout(scope.WithScope(context.Background(), in), backendsTimeout)
	defer cancel()
	listed, _ := g.Resolver.In(asking, in).InBackends("list", "delete")
	listed = slices.DeleteFunc(listed, func(r resources.Resource) bool { return namespace != "" && !r.Namespaced })
	// All at once, so that one which hangs leaves the others their time.
	found := make([]string, len(listed))
	var lists sync.WaitGroup
	for i, r := range listed {
		lists.Go(func() {
			protected, err := g.firstProtected(asking, r.GroupVersionResource, namespace, metav1.ListOptions{})
			if protected != nil {
				found[i] = describeObject(in, r.GroupResource(), protected)
			} else if err != nil && !apierrors.IsNotFound(err) {
				warning.AddWarning(ctx, "", fmt.Sprintf("the backend of %s did not say whether it holds anything that is protected", r.Group))
			}
		})
	}
	lists.Wait()
	return cmp.Or(found...)
}
