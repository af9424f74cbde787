package lifecycle

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/controllers/fairqueue"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/storage"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	maxBackoff = 3 * time.Second
	// wakeDelay gathers the changes that come close together into one pass.
	wakeDelay = 100 * time.Millisecond
	// A deletion that fails or polls is looked at again after a tenth of its age, within these bounds.
	minPoll, maxPoll = 200 * time.Millisecond, time.Minute
)

// How a pass of a deletion can end, other than with success or failure.
var (
	// errUnfinished has more to do, and lets other tenants go first.
	errUnfinished = errors.New("there is more to delete")
	// errWaiting costs nothing until the loop's wake says that something has changed.
	errWaiting = errors.New("waiting for objects to go")
	// errPolling waits for a backend's objects, whose changes the server does not hear of.
	errPolling = errors.New("waiting for a backend's objects to go")
)

// loop reconciles the objects of an informer that need it, and takes their tenants in turn.
type loop[T clients.Object] struct {
	name     string
	informer clients.Informer[T]
	needs    func(T) bool
	ownerOf  func(T) fairqueue.Owner
	// reconcile is given the informer's object, which it must not change.
	reconcile func(context.Context, T) error
	// wakeOn, if set, calls wake until ctx ends, with each object whose deletion may be able to go on. It does not block.
	wakeOn func(ctx context.Context, wake func(name string))
	// delay, if set, comes before the first attempt.
	delay time.Duration
}

func (l loop[T]) run(ctx context.Context) {
	inTurn := fairqueue.New(l.name, func(name string) fairqueue.Owner {
		if object, err := l.informer.Get(name); err == nil {
			return l.ownerOf(object)
		}
		return fairqueue.Owner{}
	})
	queue := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[string]{Name: l.name, Queue: inTurn})
	backoffs := workqueue.NewTypedItemExponentialFailureRateLimiter[string](10*time.Millisecond, maxBackoff)
	context.AfterFunc(ctx, queue.ShutDown)
	addAfter := func(delay time.Duration) func(string) {
		return func(name string) {
			if object, err := l.informer.Get(name); err == nil && l.needs(object) {
				queue.AddAfter(name, delay)
			}
		}
	}
	if l.wakeOn != nil {
		l.wakeOn(ctx, addAfter(max(l.delay, wakeDelay)))
	}
	l.informer.OnChange(ctx, addAfter(l.delay))
	var running sync.WaitGroup
	for range fairqueue.Workers {
		running.Go(func() {
			for key, shutdown := queue.Get(); !shutdown; key, shutdown = queue.Get() {
				l.process(ctx, queue, backoffs, key)
				queue.Done(key)
			}
		})
	}
	running.Wait()
}

func (l loop[T]) process(ctx context.Context, queue workqueue.TypedDelayingInterface[string], backoffs workqueue.TypedRateLimiter[string], key string) {
	object, err := l.informer.Get(key)
	if err != nil || !l.needs(object) {
		backoffs.Forget(key)
		return
	}
	switch err := l.reconcile(ctx, object); {
	case err == nil, ctx.Err() != nil, errors.Is(err, errWaiting):
		backoffs.Forget(key)
	case errors.Is(err, errUnfinished):
		backoffs.Forget(key)
		queue.Add(key)
	case errors.Is(err, errPolling):
		backoffs.Forget(key)
		queue.AddAfter(key, pollInterval(object))
	default:
		// A stale cache is routine.
		stale := apierrors.IsConflict(err) || apierrors.IsNotFound(err) || errors.Is(err, storage.ErrProjectChanged)
		failures := backoffs.NumRequeues(key)
		if isWorthLogging(failures) && (!stale || failures > 4) {
			klog.FromContext(ctx).Error(err, "Cannot reconcile; will retry", "controller", l.name, "name", key)
		}
		backoff := backoffs.When(key)
		if backoff == maxBackoff {
			backoff = max(backoff, pollInterval(object))
		}
		if errors.Is(err, errTemplate) {
			backoff = min(max(time.Since(object.GetCreationTimestamp().Time)/10, time.Second), maxPoll)
		}
		queue.AddAfter(key, backoff)
	}
}

func pollInterval(object metav1.Object) time.Duration {
	if !isDeleting(object) {
		return minPoll
	}
	return min(max(time.Since(object.GetDeletionTimestamp().Time)/10, minPoll), maxPoll)
}

func ownerOfProject(project *resourcemanager.Project) fairqueue.Owner {
	return fairqueue.Owner{Group: project.Spec.OwnerRef.Name, Part: project.Name}
}

func ownerOfOrganization(organization *resourcemanager.Organization) fairqueue.Owner {
	return fairqueue.Owner{Group: organization.Name}
}

func (c *Controllers) ownerOf(s scope.Scope) fairqueue.Owner {
	if project := c.Directory.Cached(s); project != nil {
		return fairqueue.Owner{Group: project.Organization, Part: project.Name}
	}
	return fairqueue.Owner{}
}

// isWorthLogging is true for the powers of two, so a lasting failure is logged at ever longer intervals.
func isWorthLogging(failures int) bool { return failures&(failures-1) == 0 }

func isDeleting[T metav1.Object](object T) bool { return object.GetDeletionTimestamp() != nil }

func ignore(isRoutine func(error) bool, err error) error {
	if isRoutine(err) {
		return nil
	}
	return err
}

func atPlatform(ctx context.Context) context.Context {
	return scope.WithScope(ctx, scope.ForPlatform())
}
