package controllers

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/controllers/fairqueue"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	maxBackoff = 3 * time.Second
	// WakeDelay gathers the changes that come close together into one pass.
	WakeDelay = 100 * time.Millisecond
	// A deletion that fails or polls is looked at again after a tenth of its age, within these bounds.
	minPoll, maxPoll = 200 * time.Millisecond, time.Minute
)

// How a pass of a deletion can end, other than with success or failure.
var (
	// ErrUnfinished has more to do, and lets other tenants go first.
	ErrUnfinished = errors.New("there is more to delete")
	// ErrWaiting costs nothing until the loop's wake says that something has changed.
	ErrWaiting = errors.New("waiting for objects to go")
	// ErrPolling waits for a backend's objects, whose changes the server does not hear of.
	ErrPolling = errors.New("waiting for a backend's objects to go")
)

// IsWaiting reports whether an outcome is no failure, but a wait.
func IsWaiting(outcome error) bool {
	return errors.Is(outcome, ErrWaiting) || errors.Is(outcome, ErrPolling)
}

// CostlyError is tried again only after a tenth of its object's age.
type CostlyError struct{ Err error }

func (e CostlyError) Error() string { return e.Err.Error() }

// Loop reconciles the objects of an informer that need it, and takes their tenants in turn.
type Loop[T clients.Object] struct {
	Name     string
	Informer clients.Informer[T]
	Needs    func(T) bool
	// OwnerOf is nil if all the objects are the platform's.
	OwnerOf func(T) fairqueue.Owner
	// Reconcile is given the informer's object, which it must not change.
	Reconcile func(context.Context, T) error
	// WakeOn, if set, calls wake until ctx ends, with each object whose deletion may be able to go on. It does not block.
	WakeOn func(ctx context.Context, wake func(name string))
	// Delay, if set, comes before the first attempt.
	Delay time.Duration
}

// Run is a Controller.
func (l Loop[T]) Run(ctx context.Context) {
	inTurn := fairqueue.New(l.Name, func(name string) fairqueue.Owner {
		if object, found := l.Informer.Find(name); found && l.OwnerOf != nil {
			return l.OwnerOf(object)
		}
		return fairqueue.Owner{}
	})
	queue := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[string]{Name: l.Name, Queue: inTurn})
	backoffs := workqueue.NewTypedItemExponentialFailureRateLimiter[string](10*time.Millisecond, maxBackoff)
	defer queue.ShutDown()
	addAfter := func(delay time.Duration) func(string) {
		return func(name string) {
			if object, found := l.Informer.Find(name); found && l.Needs(object) {
				queue.AddAfter(name, delay)
			}
		}
	}
	if l.WakeOn != nil {
		l.WakeOn(ctx, addAfter(max(l.Delay, WakeDelay)))
	}
	l.Informer.OnChange(ctx, addAfter(l.Delay))
	inTurn.Run(ctx, func(key string) { l.process(ctx, queue, backoffs, key) })
}

func (l Loop[T]) process(ctx context.Context, queue workqueue.TypedDelayingInterface[string], backoffs workqueue.TypedRateLimiter[string], key string) {
	object, found := l.Informer.Find(key)
	if !found || !l.Needs(object) {
		backoffs.Forget(key)
		return
	}
	switch err := l.Reconcile(ctx, object); {
	case err == nil, ctx.Err() != nil, errors.Is(err, ErrWaiting):
		backoffs.Forget(key)
	case errors.Is(err, ErrUnfinished):
		backoffs.Forget(key)
		queue.Add(key)
	case errors.Is(err, ErrPolling):
		backoffs.Forget(key)
		queue.AddAfter(key, pollInterval(object))
	default:
		// A stale cache is routine.
		stale := apierrors.IsConflict(err) || apierrors.IsNotFound(err)
		failures := backoffs.NumRequeues(key)
		if isWorthLogging(failures) && (!stale || failures > 4) {
			klog.FromContext(ctx).Error(err, "Cannot reconcile; will retry", "controller", l.Name, "name", key)
		}
		backoff := backoffs.When(key)
		if backoff == maxBackoff {
			backoff = max(backoff, pollInterval(object))
		}
		if errors.As(err, &CostlyError{}) {
			backoff = min(max(time.Since(object.GetCreationTimestamp().Time)/10, time.Second), maxPoll)
		}
		queue.AddAfter(key, backoff)
	}
}

func pollInterval(object metav1.Object) time.Duration {
	if !IsDeleting(object) {
		return minPoll
	}
	return min(max(time.Since(object.GetDeletionTimestamp().Time)/10, minPoll), maxPoll)
}

// isWorthLogging is true for the powers of two, so a lasting failure is logged at ever longer intervals.
func isWorthLogging(failures int) bool { return failures&(failures-1) == 0 }

// OwnerOfProject puts a project's work with its organization's.
func OwnerOfProject(project *resourcemanager.Project) fairqueue.Owner {
	return fairqueue.Owner{Group: project.Spec.OwnerRef.Name, Part: project.Name}
}

// OwnerOf is OwnerOfProject for any scope.
func OwnerOf(directory *directory.Directory, s scope.Scope) fairqueue.Owner {
	return fairqueue.Owner{Group: directory.OrganizationIn(s), Part: s.Name}
}
