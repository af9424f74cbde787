// Package multicluster serves every project to a controller that is written on sigs.k8s.io/multicluster-runtime.
//
// Each project is a cluster of the same name. All share one watch for each kind, one REST mapper and one
// connection. With NewManager, a project costs no goroutine either.
package multicluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mcruntime "sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
)

// keptClients is how many projects keep their client between uses. Making one takes no request.
const keptClients = 128

// Options may all be left out.
type Options struct {
	// Scheme has the types of the projects' objects. The default is client-go's.
	Scheme *runtime.Scheme
	// Cache narrows or trims what is cached, in every project. Its Scheme, Mapper, HTTPClient and NewInformer are replaced.
	Cache cache.Options
	// Uncached are the kinds that a project's client always reads from the server.
	Uncached []client.Object
	// Projects, if set, selects by their labels the projects to serve.
	Projects labels.Selector
}

// Provider is a provider for multicluster-runtime.
type Provider struct {
	options  Options
	platform *rest.Config
	http     *http.Client
	mapper   meta.RESTMapper

	// directory follows the Projects, and objects everything in them.
	directory cache.Cache
	objects   *sharedCache
	events    *broadcasters
	clients   *lru.Cache

	mu       sync.RWMutex
	projects map[string]*project
	// audiences are engaged with each project.
	audiences []audience
	// joining has synced once the projects that were first listed have joined.
	joining toolscache.ResourceEventHandlerRegistration
}

var (
	_ mcruntime.Provider         = &Provider{}
	_ mcruntime.ProviderRunnable = &Provider{}
)

// project is one that is being served. Its context ends when it no longer is.
type project struct {
	name  string
	ctx   context.Context
	leave context.CancelFunc
}

// New takes the config of the platform's own URL, for a provider's subject or for a holder of a platform grant. It sends nothing.
//
// Given to multicluster-runtime's own New, the provider works, but that library starts goroutines for each project. NewManager avoids them.
func New(platform *rest.Config, options Options) (*Provider, error) {
	p := &Provider{options: options, platform: rest.CopyConfig(platform), projects: map[string]*project{}, clients: lru.New(keptClients)}
	if p.options.Scheme == nil {
		p.options.Scheme = clientscheme.Scheme
	}
	if p.platform.UserAgent == "" {
		p.platform.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	// A limit is for all projects together. With none, the server's budgets set the pace.
	if p.platform.RateLimiter == nil && p.platform.QPS > 0 {
		p.platform.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(p.platform.QPS, max(1, p.platform.Burst))
	}
	p.platform.QPS = -1

	var err error
	p.http, err = rest.HTTPClientFor(p.platform)
	if err != nil {
		return nil, err
	}
	p.mapper, err = apiutil.NewDynamicRESTMapper(p.platform, p.http)
	if err != nil {
		return nil, err
	}
	var errs [4]error
	p.directory, errs[0] = p.newDirectory()
	p.objects, errs[1] = newSharedCache(p)
	p.events, errs[2] = newBroadcasters(p.platform)
	_, errs[3] = p.newClient(&project{name: "any"}, true) // So that a mistake in the options shows now.
	return p, errors.Join(errs[:]...)
}

// NewManager is multicluster-runtime's New, with a provider from this package. Its local cluster is the platform.
func NewManager(platform *rest.Config, options Options, managerOptions manager.Options) (mcmanager.Manager, error) {
	if options.Scheme == nil {
		options.Scheme = managerOptions.Scheme
	}
	p, err := New(platform, options)
	if err != nil {
		return nil, err
	}
	if managerOptions.Scheme == nil {
		managerOptions.Scheme = p.options.Scheme
	}
	if managerOptions.MapperProvider == nil {
		managerOptions.MapperProvider = func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return p.mapper, nil }
	}
	return mcmanager.New(platform, p, managerOptions, mcmanager.WithCoordinator(coordinator{provider: p}))
}

// newDirectory keeps only a few bytes of each Project.
func (p *Provider) newDirectory() (cache.Cache, error) {
	scheme := runtime.NewScheme()
	if err := resourcemanager.AddToScheme(scheme); err != nil {
		return nil, err
	}
	return cache.New(p.platform, cache.Options{
		HTTPClient: p.http, Mapper: p.mapper, Scheme: scheme, DefaultLabelSelector: p.options.Projects,
		DefaultTransform: func(obj any) (any, error) {
			whole, isProject := obj.(*resourcemanager.Project)
			if !isProject {
				return obj, nil
			}
			trimmed := &resourcemanager.Project{}
			trimmed.Name, trimmed.UID, trimmed.ResourceVersion = whole.Name, whole.UID, whole.ResourceVersion
			if isReady(whole) {
				trimmed.Status.Conditions = onlyReady
			}
			return trimmed, nil
		},
	})
}

var onlyReady = []metav1.Condition{{Type: resourcemanager.ConditionReady, Status: metav1.ConditionTrue}}

// isReady stays true while a project is being deleted, so that controllers can remove their finalizers.
func isReady(project *resourcemanager.Project) bool {
	return meta.IsStatusConditionTrue(project.Status.Conditions, resourcemanager.ConditionReady)
}

// Start serves the projects until ctx ends. The manager calls it.
func (p *Provider) Start(ctx context.Context, aware mcruntime.Aware) error {
	p.mu.Lock()
	if len(p.audiences) == 0 {
		p.audiences = []audience{stockAudience{provider: p, aware: aware}}
	}
	p.mu.Unlock()
	projects, err := p.directory.GetInformer(ctx, &resourcemanager.Project{})
	if err != nil {
		return fmt.Errorf("cannot follow the Projects, which takes the platform's own URL and a provider's subject or a platform grant: %w", err)
	}
	changed := func(obj any) {
		if now := obj.(*resourcemanager.Project); isReady(now) {
			p.join(ctx, now.Name)
		} else {
			p.leave(now.Name)
		}
	}
	joining, err := projects.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: changed,
		UpdateFunc: func(old, now any) {
			// After a relist, this may be another project of the same name.
			if before := old.(*resourcemanager.Project); before.UID != now.(*resourcemanager.Project).UID {
				p.leave(before.Name)
			}
			changed(now)
		},
		DeleteFunc: func(obj any) {
			name, _ := toolscache.DeletionHandlingObjectToName(obj) // It fails only for what is no object.
			p.leave(name.Name)
		},
	})
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.joining = joining
	p.mu.Unlock()
	defer p.events.stop()
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return p.objects.Start(running) })
	group.Go(func() error { return p.directory.Start(running) })
	return group.Wait()
}

func (p *Provider) join(ctx context.Context, name string) {
	p.mu.Lock()
	_, isKnown := p.projects[name]
	if !isKnown {
		p.projects[name] = &project{name: name}
		p.projects[name].ctx, p.projects[name].leave = context.WithCancel(ctx)
	}
	joined, audiences := p.projects[name], p.audiences
	p.mu.Unlock()
	if isKnown {
		return
	}
	for _, one := range audiences {
		one.join(joined)
	}
}

func (p *Provider) leave(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if leaving := p.projects[name]; leaving != nil {
		leaving.leave()
		delete(p.projects, name)
	}
}

// hasToldAll reports whether the controllers have heard of all that was there at the start.
func (p *Provider) hasToldAll() bool {
	p.mu.RLock()
	joining := p.joining
	p.mu.RUnlock()
	return joining != nil && joining.HasSynced() && !slices.ContainsFunc(p.objects.all(), func(k *kind) bool { return !k.dispatching.HasSynced() })
}

// find returns nil for a project that is not being served.
func (p *Provider) find(name string) *project {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.projects[name]
}

func (p *Provider) all() []*project {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return slices.Collect(maps.Values(p.projects))
}

// Get returns a project as a cluster, or multicluster-runtime's ErrClusterNotFound.
func (p *Provider) Get(_ context.Context, name mcruntime.ClusterName) (cluster.Cluster, error) {
	found := p.find(string(name))
	if found == nil {
		return nil, fmt.Errorf("project %q: %w", name, mcruntime.ErrClusterNotFound)
	}
	return &projectCluster{provider: p, project: found}, nil
}

// IndexField adds an index to every project's cache, now and later.
func (p *Provider) IndexField(ctx context.Context, obj client.Object, field string, valuesOf client.IndexerFunc) error {
	return p.objects.indexField(ctx, obj, field, valuesOf)
}
