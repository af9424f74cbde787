package multicluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenantplane/tenantplane/pkg/allprojects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// projectField is a made-up field, by which every kind is indexed.
const projectField = "tenantplane.io/project"

// sharedCache is controller-runtime's own cache, of all projects at once. Its objects have allprojects' joined names,
// and so have the values in its indexes.
type sharedCache struct {
	cache.Cache

	provider *Provider

	mu    sync.Mutex
	kinds map[kindKey]*kind
}

// kindKey tells a kind's typed, unstructured and metadata-only informers apart.
type kindKey struct {
	schema.GroupVersionKind

	goType reflect.Type
}

// kind is one informer, whose events go to the handlers of their own project.
type kind struct {
	cache.Informer

	store toolscache.Indexer
	// dispatching has synced once the objects that were first listed have been handed out.
	dispatching toolscache.ResourceEventHandlerRegistration
	// indexed are the fields that have an index. The shared cache's lock guards it.
	indexed []string

	mu       sync.RWMutex
	handlers map[*project][]*registration
	// visitors are the controllers that are engaged with a project only while they have its event.
	visitors []*visitor
}

func newSharedCache(p *Provider) (*sharedCache, error) {
	options := p.options.Cache
	options.Scheme, options.Mapper, options.HTTPClient = p.options.Scheme, p.mapper, p.http
	options.NewInformer = func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		return toolscache.NewSharedIndexInformer(allprojects.ListWatch(asClient{source: toolscache.ToListerWatcherWithContext(source)}), example, resync, indexers)
	}
	if len(options.DefaultNamespaces) > 0 {
		return nil, errors.New("the cache cannot be narrowed to some namespaces: use a field selector")
	}
	all, err := cache.New(ConfigFor(p.platform, scope.ForAllProjects().Name), options)
	return &sharedCache{Cache: all, provider: p, kinds: map[kindKey]*kind{}}, err
}

type asClient struct {
	source toolscache.ListerWatcherWithContext
}

func (c asClient) List(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	return c.source.ListWithContext(ctx, options)
}

func (c asClient) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return c.source.WatchWithContext(ctx, options)
}

// kindOf starts the kind's informer, if it is the first to ask. It does not wait for that.
func (s *sharedCache) kindOf(ctx context.Context, example client.Object) (*kind, error) {
	gvk, err := apiutil.GVKForObject(example, s.provider.options.Scheme)
	if err != nil {
		return nil, err
	}
	key := kindKey{GroupVersionKind: gvk, goType: reflect.TypeOf(example)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.kinds[key]; known != nil {
		return known, nil
	}
	informer, err := s.GetInformer(ctx, example, cache.BlockUntilSynced(false))
	if err != nil {
		return nil, err
	}
	whole, isWhole := informer.(toolscache.SharedIndexInformer)
	if !isWhole {
		return nil, fmt.Errorf("the cache of %s cannot be narrowed to some namespaces: use a field selector", gvk.Kind)
	}
	k := &kind{Informer: informer, store: whole.GetIndexer(), handlers: map[*project][]*registration{}}
	byProject := func(obj any) ([]string, error) { return []string{projectOf(obj.(client.Object))}, nil }
	if err := whole.AddIndexers(toolscache.Indexers{projectField: byProject}); err != nil {
		return nil, err
	}
	if err := s.addIndex(ctx, example, projectField, func(client.Object) []string { return []string{""} }); err != nil {
		return nil, err
	}
	k.dispatching, err = informer.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(obj any, isInitial bool) {
			s.dispatch(k, obj, func(h toolscache.ResourceEventHandler, own client.Object) { h.OnAdd(own, isInitial) })
		},
		UpdateFunc: func(old, now any) {
			s.dispatch(k, now, func(h toolscache.ResourceEventHandler, own client.Object) {
				h.OnUpdate(withOwnName(old.(client.Object)), own)
			})
		},
		DeleteFunc: func(obj any) {
			if unknown, isUnknown := obj.(toolscache.DeletedFinalStateUnknown); isUnknown {
				obj = unknown.Obj
			}
			s.dispatch(k, obj, func(h toolscache.ResourceEventHandler, own client.Object) { h.OnDelete(own) })
		},
	})
	if err != nil {
		return nil, err
	}
	s.kinds[key] = k
	return k, nil
}

func (s *sharedCache) all() []*kind {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.kinds))
}

// dispatch drops the event of a project that is not served yet. Its objects are handed out when it joins.
func (s *sharedCache) dispatch(k *kind, obj any, tell func(toolscache.ResourceEventHandler, client.Object)) {
	object, isObject := obj.(client.Object)
	if !isObject {
		return
	}
	in := s.provider.find(projectOf(object))
	if in == nil {
		return
	}
	k.mu.RLock()
	handlers, visitors := k.handlers[in], k.visitors
	k.mu.RUnlock()
	own := sync.OnceValue(func() client.Object { return withOwnName(object) })
	for _, registered := range handlers {
		tell(registered.handler, own())
	}
	for _, v := range visitors {
		v.deliver(in, k, func(h toolscache.ResourceEventHandler) { tell(h, own()) })
	}
}

// replay tells a new handler what a project holds.
func (k *kind) replay(in *project, handler toolscache.ResourceEventHandler) {
	held, _ := k.store.ByIndex(projectField, in.name) // It fails only for an unknown index.
	for _, obj := range held {
		handler.OnAdd(withOwnName(obj.(client.Object)), true)
	}
}

// indexField may be asked for the same field by each project.
func (s *sharedCache) indexField(ctx context.Context, example client.Object, field string, valuesOf client.IndexerFunc) error {
	k, err := s.kindOf(ctx, example)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(k.indexed, field) {
		return nil
	}
	k.indexed = append(k.indexed, field)
	return s.addIndex(ctx, example, field, func(joined client.Object) []string { return valuesOf(withOwnName(joined)) })
}

func (s *sharedCache) addIndex(ctx context.Context, example client.Object, field string, valuesOf client.IndexerFunc) error {
	return s.IndexField(ctx, example, field, func(joined client.Object) (values []string) {
		for _, value := range valuesOf(joined) {
			values = append(values, allprojects.JoinName(projectOf(joined), value))
		}
		return values
	})
}

func projectOf(joined client.Object) string {
	project, _ := allprojects.SplitName(joined.GetName())
	return project
}

// withOwnName returns a copy of a cached object, as its project has it.
func withOwnName(joined client.Object) client.Object {
	own := joined.DeepCopyObject().(client.Object)
	restoreName(own)
	return own
}

func restoreName(object metav1.Object) {
	_, name := allprojects.SplitName(object.GetName())
	object.SetName(name)
}
