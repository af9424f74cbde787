package controllers

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/storage"
)

const (
	workers = 8
	// maxBackoff and the waits below keep a deletion within seconds of its last finalizer.
	maxBackoff = 3 * time.Second
	eagerFor   = 3 * time.Second
	eagerWait  = 200 * time.Millisecond
	steadyWait = 1500 * time.Millisecond
)

// errWaiting means that a deletion is under way, and should be looked at again soon.
var errWaiting = errors.New("waiting for objects to go")

// loop reconciles the objects of an informer that need it.
type loop[T clients.Object] struct {
	name     string
	informer clients.Informer[T]
	needs    func(T) bool
	// reconcile is given the informer's object, which it must not change.
	reconcile func(context.Context, T) error
	// delay, if set, comes before the first attempt.
	delay time.Duration
}

func (l loop[T]) run(ctx context.Context) {
	queue := workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](10*time.Millisecond, maxBackoff),
		workqueue.TypedRateLimitingQueueConfig[string]{Name: l.name})
	context.AfterFunc(ctx, queue.ShutDown)
	l.informer.OnChange(ctx, func(name string) {
		if object, err := l.informer.Get(name); err == nil && l.needs(object) {
			queue.AddAfter(name, l.delay)
		}
	})
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for key, shutdown := queue.Get(); !shutdown; key, shutdown = queue.Get() {
				l.process(ctx, queue, key)
				queue.Done(key)
			}
		})
	}
	running.Wait()
}

func (l loop[T]) process(ctx context.Context, queue workqueue.TypedRateLimitingInterface[string], key string) {
	object, err := l.informer.Get(key)
	if err != nil || !l.needs(object) {
		queue.Forget(key)
		return
	}
	switch err := l.reconcile(ctx, object); {
	case err == nil, ctx.Err() != nil:
		queue.Forget(key)
	case errors.Is(err, errWaiting):
		queue.Forget(key)
		if time.Since(object.GetDeletionTimestamp().Time) < eagerFor {
			queue.AddAfter(key, eagerWait)
		} else {
			queue.AddAfter(key, steadyWait)
		}
	default:
		// A stale cache is routine.
		stale := apierrors.IsConflict(err) || apierrors.IsNotFound(err) || errors.Is(err, storage.ErrProjectChanged)
		if failures := queue.NumRequeues(key); isWorthLogging(failures) && (!stale || failures > 4) {
			klog.FromContext(ctx).Error(err, "Cannot reconcile; will retry", "controller", l.name, "name", key)
		}
		queue.AddRateLimited(key)
	}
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
