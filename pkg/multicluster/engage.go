package multicluster

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"
	mccontroller "sigs.k8s.io/multicluster-runtime/pkg/controller"
	mcruntime "sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"
)

const (
	// retryAfter is how soon an engagement that failed is tried again.
	retryAfter = 5 * time.Second
	// longestSync is well within controller-runtime's default, after which it would stop the manager.
	longestSync   = 30 * time.Second
	syncPollEvery = 10 * time.Millisecond
)

// audience is whatever wants to hear of projects.
type audience interface{ join(*project) }

// stockAudience engages in the usual way: once, for as long as the project is served.
type stockAudience struct {
	provider *Provider
	aware    mcruntime.Aware
}

func (a stockAudience) join(in *project) {
	untilEngaged(in, func() error {
		return a.aware.Engage(in.ctx, mcruntime.ClusterName(in.name), &projectCluster{provider: a.provider, project: in})
	})
}

func untilEngaged(in *project, engage func() error) {
	if in.ctx.Err() != nil {
		return
	}
	if err := engage(); err != nil && in.ctx.Err() == nil {
		log.FromContext(in.ctx).Error(err, "Cannot engage the project; will retry", "project", in.name)
		time.AfterFunc(wait.Jitter(retryAfter, 1), func() { untilEngaged(in, engage) })
	}
}

// coordinator is handed each controller and other runnable that is added to the manager.
type coordinator struct{ provider *Provider }

func (c coordinator) AddAware(aware mcruntime.Aware) {
	p := c.provider
	var added audience = stockAudience{provider: p, aware: aware}
	if v := newVisitor(p, aware); v != nil {
		added = v
	}
	p.mu.Lock()
	p.audiences = append(slices.Clip(p.audiences), added)
	known := slices.Collect(maps.Values(p.projects))
	p.mu.Unlock()
	for _, in := range known {
		added.join(in)
	}
}

// Engage is called only by a provider that has no audiences.
func (coordinator) Engage(context.Context, mcruntime.ClusterName, cluster.Cluster) error { return nil }

func (coordinator) Runnable() manager.Runnable { return nil }

type (
	innerController = controller.TypedController[mcreconcile.Request]
	queue           = workqueue.TypedRateLimitingInterface[mcreconcile.Request]
)

// visitor engages a controller with a project only while there is something to tell it.
//
// For each engagement, multicluster-runtime starts a goroutine, and two more for each source. One of those two lasts as long as the
// context in which the source is started, which is the inner controller's. So a visitor takes the inner controller's place, and
// starts the sources itself, in a context that ends with the visit. The controller's own filters, predicates and handlers all run.
type visitor struct {
	innerController

	provider *Provider
	aware    mcruntime.Aware
	// starting is the visit whose sources are being started.
	starting atomic.Pointer[visit]
	// run is set once the controller has started.
	run atomic.Pointer[run]

	mu sync.Mutex
	// last stays engaged until the next, so that the library passes on a source that is added later.
	last *visit
	// staying are the projects that have a source of another sort than a kind, and so are engaged for good.
	staying map[*project]bool
}

type run struct {
	ctx   context.Context
	queue queue
}

// visit is one engagement.
type visit struct {
	ctx context.Context
	end context.CancelFunc

	mu             sync.Mutex
	isStarting     bool
	handlers       []*registration
	hasOtherSource bool
}

// newVisitor returns nil for anything but a controller of multicluster-runtime's usual requests.
// The library has no hook for this, but exports the field.
func newVisitor(p *Provider, aware mcruntime.Aware) *visitor {
	outer := reflect.Indirect(reflect.ValueOf(aware))
	if outer.Kind() != reflect.Struct || outer.Type().PkgPath() != reflect.TypeFor[mccontroller.Controller]().PkgPath() {
		return nil
	}
	field := outer.FieldByName("TypedController")
	if !field.CanSet() || field.Type() != reflect.TypeFor[innerController]() {
		return nil
	}
	v := &visitor{innerController: field.Interface().(innerController), provider: p, aware: aware, staying: map[*project]bool{}}
	if v.innerController.Watch(allProjects{visitor: v}) != nil {
		return nil
	}
	field.Set(reflect.ValueOf(v))
	return v
}

// allProjects is the source through which a visitor hears that its controller has started.
type allProjects struct{ visitor *visitor }

func (allProjects) String() string { return "all projects" }

func (s allProjects) Start(ctx context.Context, q queue) error {
	s.visitor.run.Store(&run{ctx: ctx, queue: q})
	s.visitor.joinAll()
	return nil
}

// WaitForSync holds the workers back, as for one cluster, so that they do not slow the caches that they would then wait for.
// A kind that cannot be listed stops only the reconcilers that read it, so this gives up in time.
func (s allProjects) WaitForSync(ctx context.Context) error {
	_ = wait.PollUntilContextTimeout(ctx, syncPollEvery, longestSync, true, func(context.Context) (bool, error) {
		return s.visitor.provider.hasToldAll(), nil
	})
	return nil
}

func (v *visitor) joinAll() {
	for _, in := range v.provider.all() {
		v.join(in)
	}
}

// Watch is called by the library for each source of an engagement, and for those that belong to no project.
func (v *visitor) Watch(src source.TypedSource[mcreconcile.Request]) error {
	_, isOfEngagement := src.(source.TypedFunc[mcreconcile.Request])
	current := v.starting.Load()
	if !isOfEngagement || current == nil {
		if isOfEngagement && v.run.Load() != nil {
			go v.joinAll() // It may be a new source for every project.
		}
		return v.innerController.Watch(src)
	}
	before := current.count()
	err := src.Start(current.ctx, v.run.Load().queue)
	current.hasOtherSource = current.hasOtherSource || current.count() == before
	return err
}

func (v *visit) count() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.handlers)
}

// take keeps a handler for the visit alone. It reports false once the visit's sources have started.
func (v *visit) take(added *registration) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.isStarting {
		v.handlers = append(v.handlers, added)
	}
	return v.isStarting
}

func (v *visitor) visitLocked(in *project) (*visit, error) {
	if v.last != nil {
		v.last.end()
	}
	next := &visit{isStarting: true}
	next.ctx, next.end = context.WithCancel(log.IntoContext(in.ctx, log.FromContext(v.run.Load().ctx)))
	v.last = next
	v.starting.Store(next)
	err := v.aware.Engage(next.ctx, mcruntime.ClusterName(in.name), &projectCluster{provider: v.provider, project: in, visit: next})
	v.starting.Store(nil)
	next.mu.Lock()
	defer next.mu.Unlock()
	next.isStarting = false
	return next, err
}

// join does nothing until the controller has started, which joins them all.
func (v *visitor) join(in *project) {
	if v.run.Load() == nil {
		return
	}
	untilEngaged(in, func() error {
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.staying[in] {
			return nil
		}
		first, err := v.visitLocked(in)
		if err != nil {
			return err
		}
		if first.hasOtherSource {
			v.stayLocked(in)
		}
		for _, r := range first.handlers {
			if first.hasOtherSource {
				r.add(in, r)
			} else {
				r.addVisitor(v)
			}
			r.replay(in, r.handler)
		}
		return nil
	})
}

func (v *visitor) stayLocked(in *project) {
	v.last, v.staying[in] = nil, true
	context.AfterFunc(in.ctx, func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		delete(v.staying, in)
	})
}

func (k *kind) addVisitor(v *visitor) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !slices.Contains(k.visitors, v) {
		k.visitors = append(slices.Clip(k.visitors), v)
	}
}

// deliver tells the controller of one event.
func (v *visitor) deliver(in *project, k *kind, tell func(toolscache.ResourceEventHandler)) {
	untilEngaged(in, func() error {
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.staying[in] {
			return nil // Its handlers have been told with the others.
		}
		now, err := v.visitLocked(in)
		if err != nil {
			return err
		}
		for _, r := range now.handlers {
			if r.kind == k {
				tell(r.handler)
			}
		}
		return nil
	})
}
