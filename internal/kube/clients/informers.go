package clients

import (
	"context"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/listers"
	"k8s.io/client-go/tools/cache"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/tenantplane/tenantplane/pkg/allprojects"
)

// ListWatch lists and watches through client, with nothing renamed.
func ListWatch[List runtime.Object](client allprojects.Client[List]) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return client.List(ctx, opts)
		},
		WatchFuncWithContext: client.Watch,
	}
}

// Object is a pointer to an API object.
type Object interface {
	comparable
	metav1.Object
	runtime.Object
}

// Informer is client-go's typed informer, together with its lister.
type Informer[T Object] struct {
	cache.TypedSharedIndexInformer[T]
	listers.ResourceIndexer[T]
}

// The informers that the server borrows from upstream's CRD server and aggregator.
type (
	CRDInformer        = Informer[*apiextensionsv1.CustomResourceDefinition]
	APIServiceInformer = Informer[*apiregistrationv1.APIService]
)

// Typed wraps an informer of T that somebody else runs.
func Typed[T Object](informer cache.SharedIndexInformer, resource schema.GroupResource) Informer[T] {
	return Informer[T]{
		TypedSharedIndexInformer: cache.NewTypedSharedIndexInformer[T](informer),
		ResourceIndexer:          listers.New[T](informer.GetIndexer(), resource),
	}
}

// NewInformer returns an informer that never resyncs and keeps no managed fields,
// which are most of a small object.
func NewInformer[T Object](source cache.ListerWatcher, example T, resource schema.GroupResource, indexers cache.TypedIndexers[T]) Informer[T] {
	informer := cache.NewSharedIndexInformer(source, example, 0, cache.Indexers{deleting: indexDeleting})
	utilruntime.Must(informer.AddIndexers(cache.TypedIndexersToIndexers(indexers)))
	utilruntime.Must(informer.SetTransform(func(obj any) (any, error) {
		if object, ok := obj.(T); ok {
			object.SetManagedFields(nil)
		}
		return obj, nil
	}))
	return Typed[T](informer, resource)
}

// deleting names an index, and its one value.
const deleting = "deleting"

func indexDeleting(obj any) ([]string, error) {
	if obj.(metav1.Object).GetDeletionTimestamp() == nil {
		return nil, nil
	}
	return []string{deleting}, nil
}

// Deleting returns the objects that are being deleted, of an informer from NewInformer.
func (i Informer[T]) Deleting() []T {
	objects, _ := i.GetTypedIndexer().ByTypedIndex(deleting, deleting) // It fails only for an unknown index.
	return objects
}

// Find is Get, and spares the making of an error.
func (i Informer[T]) Find(name string) (T, bool) {
	stored, _, _ := i.GetStore().GetByKey(name) // It never fails.
	object, found := stored.(T)
	return object, found
}

// All returns every object that the informer holds.
func (i Informer[T]) All() []T {
	objects, _ := i.List(labels.Everything()) // A lister fails only to read an object's labels.
	return objects
}

// OnChange calls changed with the name of each object that is added, updated or deleted.
// It stops when ctx ends, or when the informer does.
func (i Informer[T]) OnChange(ctx context.Context, changed func(name string)) {
	i.handle(ctx, cache.TypedResourceEventHandlerFuncs[T]{
		AddFunc:    func(object T) { changed(object.GetName()) },
		UpdateFunc: func(_, object T) { changed(object.GetName()) },
		DeleteFunc: func(deleted cache.DeletedObject[T]) { changed(deleted.GetName()) },
	})
}

// OnDelete is OnChange for deletions only. It gives the object's last known state, which may be nil.
func (i Informer[T]) OnDelete(ctx context.Context, gone func(T)) {
	i.handle(ctx, cache.TypedResourceEventHandlerFuncs[T]{DeleteFunc: func(deleted cache.DeletedObject[T]) { gone(deleted.OptionalObj) }})
}

func (i Informer[T]) handle(ctx context.Context, handler cache.TypedResourceEventHandlerFuncs[T]) {
	registration, err := i.AddTypedEventHandler(handler)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = i.RemoveEventHandler(registration) }) // It fails only for a foreign handle.
	}
}
