// Package storage keeps tenants apart in one etcd cluster.
//
// It takes the tenant from a request's context and puts it in the key, enforces limits, and
// decides what a request gets when an object cannot be read. Package objects does the storing.
package storage

import (
	"context"
	"fmt"
	"path"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Tenancy is what storage needs to know about tenants.
type Tenancy struct {
	Source    objects.Source
	Directory *directory.Directory
	Resolver  *resources.Resolver
	// CheckNamespace, if set, refuses a new object whose namespace has gone or is being deleted.
	CheckNamespace func(ctx context.Context, resource schema.GroupResource, namespace, name string) error

	Usage  *usage.Ledger
	Room   *usage.Room
	claims usage.Claims
	// codecs maps a built-in resource to the runtime.Codec that stores it.
	codecs sync.Map
}

// Opener makes the store of one resource in one version.
type Opener func(objects.Config) (storage.Interface, error)

// Using makes the stores that are built from getter come from an Opener, in place of upstream's watch cache.
func Using(getter generic.RESTOptionsGetter, open Opener) generic.RESTOptionsGetter {
	return optionsGetter{next: getter, open: open}
}

type optionsGetter struct {
	next generic.RESTOptionsGetter
	open Opener
}

func (g optionsGetter) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	options, err := g.next.GetRESTOptions(resource, example)
	options.Decorator = func(
		config *storagebackend.ConfigForResource, prefix string, _ func(runtime.Object) (string, error),
		newObject, newList func() runtime.Object, _ storage.AttrFunc, _ storage.IndexerFuncs, _ *cache.Indexers,
	) (storage.Interface, factory.DestroyFunc, error) {
		alive, destroy := context.WithCancel(context.Background())
		store, err := g.open(objects.Config{ConfigForResource: *config, ResourcePrefix: prefix, NewObject: newObject, NewList: newList, Alive: alive})
		return throughLens{Interface: guestsObjects(store, resource)}, factory.DestroyFunc(destroy), err
	}
	return options, err
}

// Open is the usual Opener.
func (t *Tenancy) Open(config objects.Config) (storage.Interface, error) {
	resource := config.GroupResource
	folder, err := t.OpenFolder(config)
	if err != nil {
		return nil, err
	}
	switch store := t.NewStore(resource, config.ResourcePrefix, folder, folder); {
	case resource == kinds.Projects:
		return organizationsProjects(store, folder.Store), nil
	case kinds.IsExtension(resource):
		return t.usersObjects(store, resource), nil
	default:
		return store, nil
	}
}

// OpenFolder returns the usual one of a resource.
func (t *Tenancy) OpenFolder(config objects.Config) (Folder, error) {
	resource, prefix := config.GroupResource, config.ResourcePrefix
	config.IsShared = kinds.ClassOf(resource) != kinds.PerProject
	config.Treat = TreatmentOf(resource, config.IsShared)
	folder := Folder{Prefix: prefix, PrefixOf: func(s scope.Scope) string { return prefix + "/" + keys.SegmentOf(s) }}
	switch {
	case config.IsShared:
		folder.PrefixOf = func(scope.Scope) string { return prefix }
	case path.Join("/", config.Prefix, prefix)+"/" != t.Source.Mirror.Root.Collection(resource):
		// The mirror reads a key's tenant from its shape, and limits and deletion rely on that.
		return Folder{}, fmt.Errorf("%s would be stored under the unexpected prefix %s", resource, prefix)
	}
	if !kinds.IsExtension(resource) {
		t.codecs.Store(resource, config.Codec)
	}
	var err error
	folder.Store, err = objects.NewStore(t.Source, config)
	return folder, err
}
