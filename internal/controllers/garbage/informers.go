package garbage

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/catalog"
	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/pkg/allprojects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// informerFactory tells the collector which resources to follow, and follows them.
// Unlike upstream's, it stops the informer of a resource that has gone.
type informerFactory struct {
	discovery.ServerResourcesInterface // The collector calls only ServerPreferredResources.

	scope     scope.Scope
	client    metadata.Interface
	catalog   *catalog.Catalog
	isBackend func(schema.GroupVersion) bool

	mu        sync.Mutex
	informers map[schema.GroupVersionResource]*metadataInformer
}

type metadataInformer struct {
	informer cache.SharedIndexInformer
	resource schema.GroupResource
	stop     context.CancelFunc // Nil until it starts.
}

func (i *metadataInformer) Informer() cache.SharedIndexInformer { return i.informer }

func (i *metadataInformer) Lister() cache.GenericLister {
	return cache.NewGenericLister(i.informer.GetIndexer(), i.resource)
}

// ServerPreferredResources leaves out backends, which cannot be watched across projects.
func (f *informerFactory) ServerPreferredResources() ([]*metav1.APIResourceList, error) {
	var lists []*metav1.APIResourceList
	current := map[schema.GroupVersionResource]bool{}
	for _, r := range f.catalog.Current().Preferred() {
		if kinds.Served(f.scope, r.GroupResource()) && !f.isBackend(r.GroupVersion()) {
			current[r.GroupVersionResource] = true
			lists = append(lists, &metav1.APIResourceList{
				GroupVersion: r.GroupVersion().String(), APIResources: []metav1.APIResource{{Name: r.Resource, Verbs: r.Verbs}},
			})
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for resource, gone := range f.informers {
		if !current[resource] {
			delete(f.informers, resource)
			if gone.stop != nil {
				gone.stop()
			}
		}
	}
	return lists, nil
}

func (f *informerFactory) ForResource(resource schema.GroupVersionResource) (informers.GenericInformer, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if existing, ok := f.informers[resource]; ok {
		return existing, nil
	}
	source := allprojects.ListWatch(f.client.Resource(resource))
	if !f.scope.IsAllProjects() {
		source = clients.ListWatch(atPlatform{client: f.client.Resource(resource)})
	}
	informer := cache.NewSharedIndexInformer(source, &metav1.PartialObjectMetadata{}, 0, nil)
	if err := informer.SetTransform(f.transform); err != nil {
		return nil, err
	}
	// Watches break whenever a CRD changes or goes. The collector reports one that never syncs.
	if err := informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) {
		klog.V(2).InfoS("The garbage collector's watch broke", "resource", resource, "err", err)
	}); err != nil {
		return nil, err
	}
	if f.informers == nil {
		f.informers = map[schema.GroupVersionResource]*metadataInformer{}
	}
	f.informers[resource] = &metadataInformer{informer: informer, resource: resource.GroupResource()}
	return f.informers[resource], nil
}

func (f *informerFactory) Start(stop <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, pending := range f.informers {
		if pending.stop == nil {
			var ctx context.Context
			ctx, pending.stop = context.WithCancel(wait.ContextForChannel(stop))
			go pending.informer.RunWithContext(ctx)
		}
	}
}

// transform keeps only what the collector reads, since it holds every object of every project.
func (f *informerFactory) transform(obj any) (any, error) {
	object, ok := obj.(*metav1.PartialObjectMetadata)
	if !ok {
		return obj, nil
	}
	object.Labels, object.Annotations, object.ManagedFields = nil, nil, nil
	if f.scope.IsAllProjects() {
		project, _ := allprojects.SplitName(object.Name)
		joinIdentities(project, object)
	}
	return object, nil
}

type atPlatform struct{ client metadata.ResourceInterface }

func (c atPlatform) List(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	return c.client.List(scope.WithScope(ctx, scope.ForPlatform()), opts)
}

func (c atPlatform) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return c.client.Watch(scope.WithScope(ctx, scope.ForPlatform()), opts)
}
