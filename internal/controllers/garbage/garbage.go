// Package garbage deletes the objects whose owners have gone, by the rules of upstream's garbage collector.
//
// Upstream's needs an informer of every kind, holds a graph of every object, and stops when one kind
// cannot be listed. This one reads only metadata, from the mirror, and works one tenant at a time.
// An owner reference therefore means nothing in another project. Objects in backends are listed when a delete calls for it.
package garbage

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/controllers/fairqueue"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// turn is how long a worker stays with one tenant before the others have theirs.
	turn = 200 * time.Millisecond

	// An object is looked at again, at growing intervals, after a failure or if the loss of its owner would go unheard.
	firstRetry = 100 * time.Millisecond
	lastRetry  = 5 * time.Minute
)

// Options are what the collector needs.
type Options struct {
	Source    objects.Source
	Resolver  *resources.Resolver
	Directory *directory.Directory
	// Client is routed by context. Every write goes through the API, and so through admission and audit.
	Client metadata.Interface
	// KeepDependents makes the collector delete nothing. It still lets go of the owners that wait for it.
	KeepDependents bool
	// HasStaticWebhooks is true if files may configure webhooks, beside those that are stored.
	HasStaticWebhooks bool
}

type collector struct {
	Options
	marks   marks
	queue   *fairqueue.Queue[scope.Scope]
	retries workqueue.TypedRateLimitingInterface[string] // Of keys.

	mu sync.Mutex
	// tenants has only those with owned objects, or with work to do.
	tenants map[scope.Scope]*tenant
}

// Collect is the controller.
func (options Options) Collect(ctx context.Context) {
	// Until then, it would have to read every object to learn which have owners.
	if options.Source.Mirror.AwaitMeasured(ctx) != nil {
		return
	}
	c := &collector{
		Options: options,
		marks:   marks{Source: options.Source},
		queue:   fairqueue.New("garbage-collector", func(s scope.Scope) fairqueue.Owner { return controllers.OwnerOf(options.Directory, s) }),
		retries: workqueue.NewTypedRateLimitingQueueWithConfig(
			workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry),
			workqueue.TypedRateLimitingQueueConfig[string]{Name: "garbage-collector-retries"}),
		tenants: map[scope.Scope]*tenant{},
	}
	context.AfterFunc(ctx, c.retries.ShutDown)
	defer c.Source.Mirror.Subscribe(c.noteChange)()
	c.noteEverything()

	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		for key, shutdown := c.retries.Get(); !shutdown; key, shutdown = c.retries.Get() {
			c.edit(c.scopeOf(key), func(t *tenant) { t.retries.Insert(key) })
			c.retries.Done(key)
		}
	})
	c.queue.Run(ctx, func(s scope.Scope) { c.takeTurn(ctx, s) })
}

func (c *collector) locate(key string) keys.Location { return c.Source.Mirror.Root.Parse(key) }

func (c *collector) scopeOf(key string) scope.Scope {
	if s, isMark := c.marks.scopeOf(key); isMark {
		return s
	}
	return c.locate(key).Scope()
}

// mayOwn leaves Events to expire, as upstream does.
func mayOwn(at keys.Location) bool { return !at.Resource.Empty() && at.Resource != kinds.Events }

// matters is false for most objects, which so cost the collector nothing.
func matters(at keys.Location, record *mirror.Record) bool {
	return record != nil && mayOwn(at) && objects.MayBeOwnedOrDeleting(record)
}

func (c *collector) noteChange(at keys.Location, change mirror.Change) {
	deleted := change.New == nil
	if s, isMark := c.marks.scopeOf(change.Key()); isMark && !deleted {
		c.sweepSoon(s)
	} else if deleted && mayOwn(at) && !c.KeepDependents && len(c.Resolver.Backends()) > 0 {
		c.sweepSoon(at.Scope())
	}
	if matters(at, change.New) || matters(at, change.Old) || deleted && c.knows(at.Scope()) {
		c.edit(at.Scope(), func(t *tenant) {
			next := pending{record: change.New, deletion: t.changes[change.Key()].deletion}
			if deleted {
				next.deletion = new(change)
			}
			t.changes[change.Key()] = next
		})
	}
}

// noteEverything runs before any worker does, and gives way to the changes that have come since it listed.
func (c *collector) noteEverything() {
	for record := range c.Source.Mirror.All() {
		if s, isMark := c.marks.scopeOf(record.Key); isMark {
			c.sweepSoon(s)
		}
		if at := c.locate(record.Key); matters(at, record) {
			c.edit(at.Scope(), func(t *tenant) {
				if _, changed := t.changes[record.Key]; !changed {
					t.changes[record.Key] = pending{record: record}
				}
			})
		}
	}
}

func (c *collector) knows(s scope.Scope) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.tenants[s] != nil
}

// edit gives a tenant something to do, and a turn to do it in.
func (c *collector) edit(s scope.Scope, change func(*tenant)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tenants[s] == nil {
		c.tenants[s] = newTenant()
	}
	change(c.tenants[s])
	c.queue.Add(s)
}

// takeChanges returns what has happened in a tenant up to one moment, which the index then shows.
func (c *collector) takeChanges(s scope.Scope) (*tenant, map[string]pending) {
	c.mu.Lock()
	t := c.tenants[s]
	if t == nil {
		c.mu.Unlock()
		return nil, nil
	}
	retries := t.retries
	t.retries = sets.New[string]()
	c.mu.Unlock()

	// These are read first, so that none is newer than that moment.
	changes := map[string]pending{}
	for key := range retries {
		changes[key] = pending{record: c.Source.Mirror.Get(key)}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.Copy(changes, t.changes)
	t.changes = map[string]pending{}
	return t, changes
}

func (c *collector) takeTurn(ctx context.Context, s scope.Scope) {
	t, changes := c.takeChanges(s)
	if t == nil || ctx.Err() != nil {
		return
	}
	ctx = scope.WithScope(ctx, s)
	_, sweepIsDue := changes[c.marks.keyOf(s)]
	delete(changes, c.marks.keyOf(s))
	t.missing.forgetOld(time.Now())
	beganFinalizing := c.index(ctx, t, changes)
	if sweepIsDue {
		t.dueToFinalize = t.finalizing.Clone()
	}
	// An owner is let go only on the word of a listing that came after its deletion.
	if sweepIsDue || beganFinalizing || t.sweep == nil && len(t.dueToFinalize) > 0 {
		c.startSweep(ctx, s, t)
	}
	p := &pass{collector: c, tenant: t, scope: s, served: c.Resolver.In(ctx, s), ends: time.Now().Add(turn)}
	t.due = p.workThrough(ctx, t.due, p.examine)
	t.dueToFinalize = p.workThrough(ctx, t.dueToFinalize, p.finalize)
	if t.sweep != nil && len(t.due)+len(t.dueToFinalize) == 0 {
		c.endSweep(ctx, s, t)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if len(t.due)+len(t.dueToFinalize) > 0 {
		c.queue.Add(s)
	} else if t.isIdle() {
		delete(c.tenants, s)
	}
}

// settle arranges another look at an object, if the outcome of this one calls for it.
func (c *collector) settle(ctx context.Context, key string, outcome error) {
	if outcome == nil || apierrors.IsNotFound(outcome) || ctx.Err() != nil {
		c.retries.Forget(key)
		return
	}
	// A tenant can make any number of these, so only a lasting failure of the server's own is logged by default.
	log := klog.FromContext(ctx).V(2)
	if c.retries.NumRequeues(key) == 5 && !errors.Is(outcome, errLookAgain) {
		log = klog.FromContext(ctx)
	}
	log.Info("The garbage collector will look at an object again", "object", c.locate(key), "reason", outcome)
	c.retries.AddRateLimited(key)
}
