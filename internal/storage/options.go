// Package storage keeps tenants apart in one etcd cluster and one watch cache per resource.
//
// A per-project object's key is /RESOURCE/PROJECT/REST. The project comes from the
// request's context, and is stamped on the object so that the cache can work out the key.
package storage

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/usage"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Tenancy is what storage needs to know about tenants.
type Tenancy struct {
	// Current returns the tenant that has this name now, or nil.
	Current func(scope.Scope) *tenants.Tenant
	// Sees reports whether the tenant of a request is shown a resource.
	Sees   func(context.Context, schema.GroupResource) bool
	Usage  *usage.Tracker
	Limits Limits
}

// Wrap makes every store that is built from getter keep tenants apart.
func (t *Tenancy) Wrap(getter generic.RESTOptionsGetter) generic.RESTOptionsGetter {
	return optionsGetter{getter, t}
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
		perProject := kinds.ClassOf(resource) == kinds.PerProject
		if perProject {
			keyOf, attrs = cacheKey(resource, prefix, keyOf), withProjectField(attrs)
			triggers = storage.IndexerFuncs{projectField: segmentOf}
		}
		store, destroy, err := build(config, prefix, keyOf, newObject, newList, attrs, triggers, indexers)
		if err != nil {
			return nil, nil, err
		}
		store = spaceErrors{store}
		if perProject {
			store = &projectStore{
				Interface: store, tenancy: t, resource: resource, prefix: prefix,
				codec: config.Codec, newObject: newObject, newList: newList,
			}
		}
		switch resource {
		case kinds.Projects:
			store = organizationProjects{store}
		case kinds.Roles, kinds.RoleBindings:
			store = organizationNamespace{store, prefix}
		case kinds.CRDs:
			store = visibleCRDs{store, t.Sees}
		}
		return store, destroy, nil
	}
}
