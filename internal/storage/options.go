// Package storage keeps tenants apart in one etcd cluster and one watch cache per resource.
//
// A per-project object's key is /RESOURCE/PROJECT/REST. The project comes from the
// request's context, and is stamped on the object so that the cache can work out the key.
package storage

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Tenancy is what storage needs to know about tenants.
type Tenancy struct {
	// Current returns the tenant that has this name now, or nil.
	Current func(scope.Scope) *tenants.Tenant
	// Sees reports whether the tenant of a request is shown a resource.
	Sees func(context.Context, schema.GroupResource) bool
	// Cached reports whether the flags leave a resource its watch cache.
	Cached func(schema.GroupResource) bool
	Usage  *usage.Tracker
	Limits Limits
}

// Wrap makes every store that is built from getter keep tenants apart.
func (t *Tenancy) Wrap(getter generic.RESTOptionsGetter) generic.RESTOptionsGetter {
	return optionsGetter{next: getter, tenancy: t}
}

type optionsGetter struct {
	next    generic.RESTOptionsGetter
	tenancy *Tenancy
}

func (g optionsGetter) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	options, err := g.next.GetRESTOptions(resource, example)
	if err != nil {
		return options, err
	}
	options.Decorator = g.tenancy.decorate(resource, options.Decorator)
	return options, nil
}

func (t *Tenancy) decorate(resource schema.GroupResource, build generic.StorageDecorator) generic.StorageDecorator {
	return func(
		config *storagebackend.ConfigForResource, prefix string, keyOf func(runtime.Object) (string, error),
		newObject, newList func() runtime.Object, attrs storage.AttrFunc, triggers storage.IndexerFuncs, indexers *cache.Indexers,
	) (storage.Interface, factory.DestroyFunc, error) {
		var store storage.Interface
		var destroy factory.DestroyFunc
		var err error
		if kinds.ClassOf(resource) == kinds.PerProject {
			store, destroy, err = t.newProjectStore(config, cacher.Config{
				GroupResource: resource, ResourcePrefix: prefix, Codec: config.Codec, EventsHistoryWindow: config.EventsHistoryWindow,
				KeyFunc: cacheKey(resource, prefix, keyOf), GetAttrsFunc: withProjectField(attrs), NewFunc: newObject, NewListFunc: newList,
				IndexerFuncs: storage.IndexerFuncs{projectField: segmentOf}, Indexers: indexers,
			})
		} else {
			store, destroy, err = build(config, prefix, keyOf, newObject, newList, attrs, triggers, indexers)
			store = depthLimit{Interface: spaceErrors{Interface: store}}
		}
		if err != nil {
			return nil, nil, err
		}
		switch resource {
		case kinds.Projects:
			store = organizationProjects{Interface: store}
		case kinds.Roles, kinds.RoleBindings:
			store = organizationNamespace{Interface: store, prefix: prefix}
		case kinds.CRDs:
			store = visibleCRDs{Interface: store, sees: t.Sees}
		}
		return store, destroy, nil
	}
}

func (t *Tenancy) newProjectStore(config *storagebackend.ConfigForResource, c cacher.Config) (storage.Interface, factory.DestroyFunc, error) {
	// The usage tracker reads a key's resource from its prefix, and deletion relies on that.
	if !strings.HasSuffix(config.Prefix+c.ResourcePrefix, kinds.StoragePrefix(c.GroupResource)) {
		return nil, nil, fmt.Errorf("%s would be stored under the unexpected prefix %s", c.GroupResource, c.ResourcePrefix)
	}
	store, destroy, err := generic.NewRawStorage(config, c.NewFunc, c.NewListFunc, c.ResourcePrefix)
	// Each of the two Event APIs would keep every project's Events in memory.
	cached := c.GroupResource != kinds.Events && t.Cached(c.GroupResource)
	if err == nil && cached {
		c.Storage = store
		store, destroy, err = withCache(c, destroy)
	}
	return &projectStore{
		Interface: depthLimit{Interface: spaceErrors{Interface: store}}, tenancy: t, resource: c.GroupResource, prefix: c.ResourcePrefix,
		cached: cached, codec: c.Codec, newObject: c.NewFunc, newList: c.NewListFunc,
	}, destroy, err
}
