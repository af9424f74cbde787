package storage

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// OwnAPIs is what storage needs to know of projects' own kinds. Both methods speak of the project of ctx.
type OwnAPIs interface {
	OwnsGroup(ctx context.Context, group string) bool
	// CheckTakesObjects refuses a new object of a kind whose CRD has gone, or is being deleted.
	CheckTakesObjects(ctx context.Context, resource schema.GroupResource) error
}

// WrapOwn is Wrap for a project's own kinds. Such a store starts nothing, and needs no destroying.
func (t *Tenancy) WrapOwn(getter generic.RESTOptionsGetter, defaults objects.Defaults) generic.RESTOptionsGetter {
	return ownOptionsGetter{next: getter, tenancy: t, defaults: defaults}
}

type ownOptionsGetter struct {
	next     generic.RESTOptionsGetter
	tenancy  *Tenancy
	defaults objects.Defaults
}

func (g ownOptionsGetter) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	options, err := g.next.GetRESTOptions(resource, example)
	options.CountMetricPollPeriod = 0 // Counting takes a goroutine.
	options.Decorator = func(
		config *storagebackend.ConfigForResource, prefix string, _ func(runtime.Object) (string, error),
		newObject, newList func() runtime.Object, _ storage.AttrFunc, _ storage.IndexerFuncs, _ *cache.Indexers,
	) (storage.Interface, factory.DestroyFunc, error) {
		return g.tenancy.newOwnStore(config, prefix, newObject, newList, g.defaults)
	}
	return options, err
}

// newOwnStore stores a resource in keys.OwnFolder, for whichever project a request is in.
func (t *Tenancy) newOwnStore(
	config *storagebackend.ConfigForResource, prefix string, newObject, newList func() runtime.Object, defaults objects.Defaults,
) (*projectStore, factory.DestroyFunc, error) {
	resource, named := config.GroupResource, *config
	if !kinds.IsDefinition(resource) {
		named.GroupResource = keys.OwnKinds
	}
	own := &projectStore{tenancy: t, resource: resource, prefix: prefix, newObject: newObject, isOwn: true}
	stored, destroy, err := objects.NewStore(t.Source, objects.Config{
		ConfigForResource: &named, ResourcePrefix: own.storedPrefix(), NewObject: newObject, NewList: newList, Defaults: defaults,
		Treat: func(ctx context.Context, many bool) objects.Treatment { return treatment(ctx, resource, true, many) },
	})
	own.stored, own.Interface = stored, limited{Interface: spaceErrors{Interface: stored}, tenancy: t, resource: resource}
	return own, destroy, err
}

// definitions sends a project's requests to its own objects, and any other to the platform's.
type definitions struct {
	storage.Interface
	own *projectStore
}

func (s definitions) of(ctx context.Context) storage.Interface {
	if tenant := request.Scope(ctx); tenant.Type == scope.Project {
		return s.own
	}
	return s.Interface
}

func (s definitions) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	return s.of(ctx).Get(ctx, key, opts, out)
}

func (s definitions) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	return s.of(ctx).GetList(ctx, key, opts, list)
}

func (s definitions) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	return s.of(ctx).Watch(ctx, key, opts)
}

func (s definitions) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	return s.of(ctx).Create(ctx, key, obj, out, ttl)
}

func (s definitions) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, cached runtime.Object,
) error {
	return s.of(ctx).GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, tryUpdate, cached)
}

func (s definitions) Delete(
	ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, cached runtime.Object, opts storage.DeleteOptions,
) error {
	return s.of(ctx).Delete(ctx, key, out, preconditions, validate, cached, opts)
}
