package garbage

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/pager"

	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// sweepDelay gathers the deletes that come close together into one sweep.
	sweepDelay = 250 * time.Millisecond
	// backendKeyPrefix starts the made-up key of a backend's object. Those of etcd start with a slash.
	backendKeyPrefix = "backend:"
)

// sweep is one listing of a tenant's objects in backends. Nothing watches those, so a delete in the tenant
// starts a sweep, which is dropped once its objects have been dealt with.
type sweep struct {
	// mark is the revision of the tenant's mark before the listing.
	mark int64
	// nodes has, by key, the objects that have owners or are being deleted.
	nodes map[string]*node
	// lasting has every object that is not being deleted.
	lasting sets.Set[types.UID]
	// failure is why the listing may be incomplete.
	failure error
	// unfinished is why there must be another sweep.
	unfinished error
}

func isInBackend(key string) bool { return strings.HasPrefix(key, backendKeyPrefix) }

func (c *collector) sweepSoon(s scope.Scope) {
	c.retries.Forget(c.marks.keyOf(s))
	c.retries.AddAfter(c.marks.keyOf(s), sweepDelay)
}

// startSweep lists the backends, and marks as due whatever may have lost an owner that the mirror does not hold.
func (c *collector) startSweep(ctx context.Context, s scope.Scope, t *tenant) {
	t.sweep = &sweep{mark: c.marks.revisionOf(s), nodes: map[string]*node{}, lasting: sets.New[types.UID]()}
	listed, unknown := c.Resolver.In(ctx, s).InBackends("list", "delete")
	if len(unknown) > 0 {
		t.sweep.failure = fmt.Errorf("the backend of %s has not said what it serves", unknown[0])
	}
	for _, r := range listed {
		if err := c.list(ctx, t.sweep, &r); err != nil && c.exists(s) {
			t.sweep.failure = errors.Join(t.sweep.failure, err)
		}
	}
	t.due.Insert(t.ownedByBackends.UnsortedList()...)
	if len(t.sweep.nodes) == 0 {
		return
	}
	// A backend is listed live, so the mirror may have yet to see the owner of what it holds.
	if _, err := c.Source.Mirror.CatchUp(ctx); err != nil {
		t.sweep.failure = errors.Join(t.sweep.failure, err)
		clear(t.sweep.nodes)
	}
	for key, object := range t.sweep.nodes {
		t.due.Insert(key)
		if object.DeletionTimestamp != nil {
			t.dueToFinalize.Insert(key)
			t.sweep.unfinished = errLookAgain
		}
	}

}

func (c *collector) exists(s scope.Scope) bool {
	copied := c.Source.Mirror
	return !s.IsProject() || copied.Get(copied.Root.Collection(kinds.Projects)+s.Name) != nil
}

func (c *collector) list(ctx context.Context, into *sweep, resource *resources.Resource) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return c.Client.Resource(resource.GroupVersionResource).List(ctx, options)
	})
	pages.PageBufferSize = 0
	return pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		object := item.(*metav1.PartialObjectMetadata)
		if object.DeletionTimestamp == nil {
			into.lasting.Insert(object.UID)
			if len(object.OwnerReferences) == 0 {
				return nil
			}
		}
		key := backendKeyPrefix + path.Join(resource.GroupResource().String(), object.Namespace, object.Name)
		into.nodes[key] = &node{
			key: key, backend: resource,
			at: keys.Location{Resource: resource.GroupResource(), Namespace: object.Namespace, Name: object.Name},
			ObjectMeta: &metav1.ObjectMeta{
				Name: object.Name, UID: object.UID, ResourceVersion: object.ResourceVersion,
				DeletionTimestamp: object.DeletionTimestamp, Finalizers: object.Finalizers, OwnerReferences: object.OwnerReferences,
			},
		}
		return nil
	})
}

// endSweep takes the tenant's mark away or, if something is left to do, sees that it has one and comes back later.
func (c *collector) endSweep(ctx context.Context, s scope.Scope, t *tenant) {
	ended := t.sweep
	t.sweep = nil
	outcome := errors.Join(ended.failure, ended.unfinished)
	switch {
	case outcome == nil && ended.mark != 0:
		outcome = c.marks.clear(ctx, s, ended.mark)
	case outcome != nil && ended.mark == 0:
		outcome = errors.Join(outcome, c.marks.set(ctx, s))
	}
	if outcome != nil {
		outcome = fmt.Errorf("%w: %s", errLookAgain, outcome.Error())
	}
	c.settle(ctx, c.marks.keyOf(s), outcome)
}
