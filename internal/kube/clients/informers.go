package clients

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"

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

// NewInformer returns an informer that never resyncs and keeps no managed fields,
// which are most of a small object.
func NewInformer(source cache.ListerWatcher, example runtime.Object, indexers cache.Indexers) cache.SharedIndexInformer {
	informer := cache.NewSharedIndexInformer(source, example, 0, indexers)
	utilruntime.Must(informer.SetTransform(func(obj any) (any, error) {
		if object, ok := obj.(metav1.Object); ok {
			object.SetManagedFields(nil)
		}
		return obj, nil
	}))
	return informer
}

// OnChange calls changed with each object that informer adds, updates or deletes.
// It stops when ctx ends, or when the informer does.
func OnChange[T any](ctx context.Context, informer cache.SharedInformer, changed func(T)) {
	notify := func(obj any) {
		if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
			obj = tombstone.Obj
		}
		if object, ok := obj.(T); ok {
			changed(object)
		}
	}
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    notify,
		UpdateFunc: func(_, obj any) { notify(obj) },
		DeleteFunc: notify,
	})
	if err == nil {
		context.AfterFunc(ctx, func() { _ = informer.RemoveEventHandler(registration) }) // It fails only for a foreign handle.
	}
}

// Cached returns the object that informer holds under key.
func Cached[T any](informer cache.SharedInformer, key string) (T, bool) {
	obj, _, _ := informer.GetStore().GetByKey(key) // An informer's store never fails.
	object, ok := obj.(T)
	return object, ok
}

// Indexed returns the objects that informer files under value in one of its indexes.
func Indexed[T any](informer cache.SharedIndexInformer, index, value string) []T {
	objects, err := informer.GetIndexer().ByIndex(index, value)
	utilruntime.Must(err) // Only a misspelt index fails.
	return typed[T](objects)
}

// All returns every object that informer holds.
func All[T any](informer cache.SharedInformer) []T { return typed[T](informer.GetStore().List()) }

func typed[T any](objects []any) []T {
	out := make([]T, len(objects))
	for i, obj := range objects {
		out[i] = obj.(T)
	}
	return out
}
