package objects

import (
	"context"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// The server reads some kinds for its own use. It does so straight from the mirror, in the
// version that they are stored in, so that it keeps no second copy of every tenant's objects.

// Reader reads one kind as the mirror has it now. Its objects are shared, and must not be changed.
type Reader[T any] interface {
	// Get fails for an object that is absent, and with another error for one that cannot be read.
	Get(ctx context.Context, s scope.Scope, namespace, name string) (T, error)
	// List leaves out the objects that cannot be read.
	List(ctx context.Context, s scope.Scope, namespace string) []T
}

// pointerTo is the type of an API object whose struct is T.
type pointerTo[T any] interface {
	*T
	runtime.Object
	metav1.Object
}

type reader[P any] struct{ *decoder }

// NewReader takes a resource whose values the mirror holds.
func NewReader[T any, P pointerTo[T]](source Source, resource schema.GroupResource) Reader[P] {
	return reader[P]{decoder: newPlainDecoder[T, P](source, resource, func(P, keys.Location) {})}
}

// NewRecordReader returns a function that reads any version of an object, of a resource whose values the mirror holds.
func NewRecordReader[T any, P pointerTo[T]](source Source, resource schema.GroupResource) func(context.Context, *mirror.Record) (P, error) {
	own := newPlainDecoder[T, P](source, resource, func(P, keys.Location) {})
	return func(ctx context.Context, record *mirror.Record) (P, error) {
		object, err := own.decode(ctx, record)
		return object.(P), err
	}
}

func newPlainDecoder[T any, P pointerTo[T]](source Source, resource schema.GroupResource, finish func(P, keys.Location)) *decoder {
	return &decoder{
		mirror: source.Mirror, resource: resource, transformer: source.TransformerOf(resource), codec: asStored,
		newObject: func() runtime.Object { return P(new(T)) },
		finish: func(object metav1.Object, at keys.Location) {
			object.SetManagedFields(nil)
			object.SetNamespace(at.Namespace)
			object.SetName(at.Name)
			stampFromKey(object, at)
			finish(object.(P), at)
		},
	}
}

func (r reader[P]) Get(ctx context.Context, s scope.Scope, namespace, name string) (none P, _ error) {
	record := r.mirror.Get(r.mirror.Root.Prefix(r.resource, s, namespace) + name)
	if record == nil {
		return none, apierrors.NewNotFound(r.resource, name)
	}
	object, err := r.decode(ctx, record)
	if err != nil {
		return none, err
	}
	return object.(P), nil
}

func (r reader[P]) List(ctx context.Context, s scope.Scope, namespace string) []P {
	records, _ := r.mirror.List(mirror.Prefix(r.mirror.Root.Prefix(r.resource, s, namespace)))
	objects := make([]P, 0, len(records))
	for _, record := range records {
		request.Yield(ctx)
		if object, err := r.decode(ctx, record); err == nil {
			objects = append(objects, object.(P))
		}
	}
	return objects
}

// Feed says what an informer keeps of a kind.
type Feed[P any] struct {
	Resource schema.GroupResource
	// Trim drops the fields that the informer's readers do not use.
	Trim func(P, keys.Location)
	// Only, if set, says which of the trimmed objects the informer holds at all.
	Only func(P) bool
	// MayBe, if set, rules some of the others out before they are decoded.
	MayBe func(*mirror.Record) bool
}

// ListWatch feeds an informer every tenant's objects, with no request and no encoding in between.
func ListWatch[T any, P pointerTo[T]](source Source, feed Feed[P]) *cache.ListWatch {
	root := source.Mirror.Root
	own := newPlainDecoder[T, P](source, feed.Resource, feed.Trim)
	own.private = true
	store := &Store{
		decoder: own, source: source, prefix: string(root), held: true, alive: context.Background(),
		resourcePrefix: "/" + strings.TrimPrefix(root.Collection(feed.Resource), string(root)),
		treat:          func(context.Context, bool) Treatment { return Skip },
	}
	if feed.MayBe != nil {
		store = store.Where(func(_ keys.Location, record *mirror.Record) bool { return feed.MayBe(record) })
	}
	options := func(asked metav1.ListOptions) storage.ListOptions {
		predicate := storage.Everything
		if feed.Only != nil {
			const field = "wanted"
			predicate.Field = fields.OneTermEqualSelector(field, "true")
			predicate.GetAttrs = func(object runtime.Object) (labels.Set, fields.Set, error) {
				return nil, fields.Set{field: strconv.FormatBool(feed.Only(object.(P)))}, nil
			}
		}
		predicate.AllowWatchBookmarks = asked.AllowWatchBookmarks
		return storage.ListOptions{
			ResourceVersion: asked.ResourceVersion, SendInitialEvents: asked.SendInitialEvents, Predicate: predicate, Recursive: true,
		}
	}
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, asked metav1.ListOptions) (runtime.Object, error) {
			list := &metainternalversion.List{}
			return list, store.GetList(ctx, store.resourcePrefix, options(asked), list)
		},
		WatchFuncWithContext: func(ctx context.Context, asked metav1.ListOptions) (watch.Interface, error) {
			return store.Watch(ctx, store.resourcePrefix, options(asked))
		},
	}
}

// ListShared returns the objects at a location that has no name, which must not be changed. It fails if any cannot be read.
func ListShared[T any, P pointerTo[T]](ctx context.Context, source Source, at keys.Location) ([]P, error) {
	records, _ := source.Mirror.List(mirror.Prefix(source.Mirror.Root.Key(at)))
	resource := at.Resource
	own := newPlainDecoder[T, P](source, resource, func(P, keys.Location) {})
	found := make([]P, len(records))
	for i, record := range records {
		request.Yield(ctx)
		var err error
		found[i], err = mirror.Share(record, resource, func() (P, error) {
			object := P(new(T))
			return object, own.decodeInto(ctx, record, object)
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}
