package lifecycle

import (
	"context"
	"time"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// What the deletions of namespaces and of projects share.

// deletionTurn is how long a worker deletes for one tenant before the others have their turn.
const deletionTurn = time.Second

// doomed is a namespace, a project's own kind or a whole project that is being deleted.
type doomed struct {
	scope     scope.Scope
	namespace string
	// key is that of the Namespace, the CRD or the Project itself.
	key string
}

// deleteForATurn does the bulk of a deletion from the mirror, with no list to decode, and returns errUnfinished if
// its time runs out. Whatever it cannot read or delete it leaves for the full pass that follows, which says why.
func (c *Controllers) deleteForATurn(ctx context.Context, d doomed, resources []catalog.Resource) error {
	var ends time.Time
	for _, resource := range resources {
		records := c.storedIn(d, resource)
		// Asked after the list, so that a later namespace or project of the same name has no object in it.
		if len(records) == 0 || !c.isBeingDeleted(ctx, d.key) {
			continue
		}
		for _, record := range records {
			object, err := c.Source.Metadata(ctx, record)
			if err != nil || isDeleting(object) {
				continue
			}
			if ends.IsZero() {
				ends = time.Now().Add(deletionTurn)
			}
			at := c.Source.Mirror.Root.Parse(record.Key)
			if c.Metadata.Resource(resource.GroupVersionResource).Namespace(at.Namespace).Delete(ctx, at.Name, deleteExactly(object)) != nil {
				break
			}
			if time.Now().After(ends) {
				return errUnfinished
			}
		}
	}
	return nil
}

func (c *Controllers) storedIn(d doomed, resource catalog.Resource) []*mirror.Record {
	if !resource.IsOwn && (c.isInBackend(resource) || kinds.ClassOf(resource.GroupResource()) != kinds.PerProject) {
		return nil
	}
	where := keys.Location{Resource: resource.GroupResource(), Segment: keys.SegmentOf(d.scope), Namespace: d.namespace, IsOwn: resource.IsOwn}
	records, _ := c.Source.Mirror.List(mirror.Prefix(c.Source.Mirror.Root.Key(where)))
	return records
}

func (c *Controllers) isBeingDeleted(ctx context.Context, key string) bool {
	record := c.Source.Mirror.Get(key)
	if record == nil {
		return false
	}
	object, err := c.Source.Metadata(ctx, record)
	return err == nil && isDeleting(object)
}

// howToWait polls only if nothing that is stored here is left. Otherwise the loss of that will wake the deletion.
func (c *Controllers) howToWait(d doomed, resources []catalog.Resource) error {
	for _, resource := range resources {
		if len(c.storedIn(d, resource)) > 0 {
			return errWaiting
		}
	}
	return errPolling
}

// onProgress calls wake, until ctx ends, for each change that may let a deletion go on or change what it waits for.
func (c *Controllers) onProgress(ctx context.Context, wake func(keys.Location)) {
	context.AfterFunc(ctx, c.Source.Mirror.Subscribe(func(at keys.Location, change mirror.Change) {
		if at.Segment != "" && (change.New == nil || objects.MayBeOwnedOrDeleting(change.New)) {
			wake(at)
		}
	}))
}

// wakeAllWhenAPIsChange is for a deletion that waited on a kind which is no longer served, or on a backend that is back.
func wakeAllWhenAPIsChange[T clients.Object](ctx context.Context, c *Controllers, informer clients.Informer[T], wake func(name string)) {
	go c.whenAPIsChange(ctx, "deletions", func(context.Context, *catalog.Snapshot) error {
		for _, object := range informer.All() {
			wake(object.GetName())
		}
		return nil
	})
}
