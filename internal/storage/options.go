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

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
)

// Tenancy is what storage needs to know about tenants.
type Tenancy struct {
	Source    objects.Source
	Directory *directory.Directory
	// Sees reports whether the tenant of a request is shown a resource.
	Sees func(context.Context, schema.GroupResource) bool
	// CRDOf returns a custom resource's definition.
	CRDOf func(schema.GroupResource) (*apiextensionsv1.CustomResourceDefinition, error)
	// CheckNamespace, if set, refuses a new object whose namespace has gone or is being deleted.
	CheckNamespace func(ctx context.Context, resource schema.GroupResource, namespace, name string) error
	// OwnAPIs knows the projects' own kinds.
	OwnAPIs OwnAPIs

	Usage  *usage.Ledger
	Room   *usage.Room
	claims usage.Claims
	// codecs maps a built-in resource to the runtime.Codec that stores it.
	codecs sync.Map
}

// Holds returns which resources the mirror keeps the values of, given those that the flags leave cached.
func Holds(cached func(schema.GroupResource) bool) func(schema.GroupResource) bool {
	return func(resource schema.GroupResource) bool {
		switch {
		case kinds.ClassOf(resource) == kinds.PlatformWide, resource == kinds.Namespaces, resource == kinds.Suspensions, resource.Group == kinds.RBACGroup,
			resource == keys.OwnKinds:
			// The server reads these for every request.
			return true
		case resource == kinds.Events:
			// They are many, short-lived and seldom read.
			return false
		default:
			return cached(resource)
		}
	}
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
	options.Decorator = g.tenancy.newStore
	return options, err
}

// newStore takes the place of upstream's watch cache, and so has no use for its key function and indexes.
func (t *Tenancy) newStore(
	config *storagebackend.ConfigForResource, prefix string, _ func(runtime.Object) (string, error),
	newObject, newList func() runtime.Object, _ storage.AttrFunc, _ storage.IndexerFuncs, _ *cache.Indexers,
) (storage.Interface, factory.DestroyFunc, error) {
	resource := config.GroupResource
	perProject := kinds.ClassOf(resource) == kinds.PerProject
	// The mirror reads a key's tenant from its shape, and limits and deletion rely on that.
	if perProject && path.Join("/", config.Prefix, prefix)+"/" != t.Source.Mirror.Root.Collection(resource) {
		return nil, nil, fmt.Errorf("%s would be stored under the unexpected prefix %s", resource, prefix)
	}
	stored, destroy, err := objects.NewStore(t.Source, objects.Config{
		ConfigForResource: config, ResourcePrefix: prefix, NewObject: newObject, NewList: newList,
		Treat: func(ctx context.Context, many bool) objects.Treatment { return treatment(ctx, resource, false, many) },
	})
	if err != nil {
		return nil, nil, err
	}
	var store storage.Interface = spaceErrors{Interface: stored}
	if !kinds.IsExtension(resource) {
		t.codecs.Store(resource, config.Codec)
	}
	if isLimited(resource) {
		store = limited{Interface: store, tenancy: t, resource: resource}
	}
	if perProject {
		store = &projectStore{Interface: store, stored: stored, tenancy: t, resource: resource, prefix: prefix, newObject: newObject}
	}
	if kinds.IsExtension(resource) {
		store = usersOwn{Interface: store, resource: resource, crdOf: t.CRDOf}
	}
	switch resource {
	case kinds.Projects:
		store = organizationProjects{Interface: store, stored: stored}
	case kinds.Roles, kinds.RoleBindings:
		store = organizationNamespace{Interface: store, prefix: prefix}
	}
	if !kinds.IsDefinition(resource) {
		return store, destroy, nil
	}
	own, destroyOwn, err := t.newOwnStore(config, prefix, newObject, newList, objects.Defaults{})
	if err != nil {
		return nil, nil, err
	}
	store = definitions{Interface: store, own: own}
	if resource == kinds.CRDs {
		store = visibleCRDs{Interface: store, own: own, ofPlatform: stored.Editing(hideOthersObjects)}
	}
	return store, func() { destroy(); destroyOwn() }, nil
}
