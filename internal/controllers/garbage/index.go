package garbage

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

// tenant is what the collector knows of one project, or of the platform.
type tenant struct {
	// The collector's lock guards these two.
	changes map[string]pending
	retries sets.Set[string]

	// The rest belongs to the worker whose turn it is. All are by key.

	// owned has a hash of the name of each of an object's owners. A deleted key still has its name, though not its UID,
	// and a hash keeps the index far smaller than the references. A collision costs only a look at the real ones.
	owned map[string][]nameHash
	// ownedByBackends have an owner in a backend.
	ownedByBackends sets.Set[string]
	// finalizing are being deleted, and wait for the collector to deal with their dependents.
	finalizing sets.Set[string]
	// unread could not be read for a reason that may pass. Any of them may be somebody's dependent.
	unread sets.Set[string]
	// due need their owners checked, and dueToFinalize their dependents.
	due, dueToFinalize sets.Set[string]
	// ownersKinds remembers the stored kinds that owners have had, since a CRD goes within moments of its last object.
	ownersKinds map[schema.GroupKind]resources.Resource
	missing     missingOwners
	// sweep is nil between sweeps.
	sweep *sweep
}

type pending struct {
	record *mirror.Record // Nil if the key is empty now.
	// deletion is the last one, even if another object has since taken the name. It is nil if there has been none.
	deletion *mirror.Change
}

type nameHash uint64

var hashSeed = maphash.MakeSeed()

func hashOf(name string) nameHash { return nameHash(maphash.String(hashSeed, name)) }

func newTenant() *tenant {
	return &tenant{
		changes: map[string]pending{}, retries: sets.New[string](),
		missing: missingOwners{}, owned: map[string][]nameHash{}, finalizing: sets.New[string](), unread: sets.New[string](),
		ownedByBackends: sets.New[string](), due: sets.New[string](), dueToFinalize: sets.New[string](),
	}
}

func (t *tenant) isIdle() bool {
	return len(t.changes)+len(t.retries)+len(t.owned)+len(t.finalizing)+len(t.unread)+len(t.due) == 0 && !t.missing.isWaiting(time.Now())
}

// index takes in changes, and marks as due each object that changed or whose owner may be going.
func (c *collector) index(ctx context.Context, t *tenant, changes map[string]pending) (beganFinalizing bool) {
	going, deleted := sets.New[nameHash](), map[nameHash][]mirror.Change{}
	for key, change := range changes {
		delete(t.owned, key)
		t.ownedByBackends.Delete(key)
		t.finalizing.Delete(key)
		t.unread.Delete(key)
		if change.deletion != nil {
			name := hashOf(c.locate(key).Name)
			going.Insert(name)
			deleted[name] = append(deleted[name], *change.deletion)
		}
		if change.record == nil {
			c.retries.Forget(key)
			continue
		}
		object, err := c.metadataOf(ctx, change.record)
		if errors.Is(err, objects.ErrMayPass) {
			t.unread.Insert(key)
		}
		if err != nil {
			c.settle(ctx, key, fmt.Errorf("%w: %w", errLookAgain, err))
			continue
		}
		for _, owner := range object.OwnerReferences {
			t.owned[key] = append(t.owned[key], hashOf(owner.Name))
			t.due.Insert(key)
			if c.Resolver.Backend(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupVersion()) != nil {
				t.ownedByBackends.Insert(key)
			}
		}
		if isOrphaning(object) || isWaitingForDependents(object) {
			beganFinalizing = true
			t.finalizing.Insert(key)
			going.Insert(hashOf(object.Name))
		} else if len(object.OwnerReferences) == 0 {
			c.retries.Forget(key)
		}
	}
	if len(changes) > 0 {
		// Any change may have been the last that one of these was waiting for.
		t.dueToFinalize = t.finalizing.Clone()
	}
	if len(going) == 0 {
		return false
	}
	var ofOwners []mirror.Change
	for key, owners := range t.owned {
		if going.HasAny(owners...) {
			t.due.Insert(key)
			for _, name := range owners {
				ofOwners = append(ofOwners, deleted[name]...)
				delete(deleted, name)
			}
		}
	}
	c.noteDeletions(ctx, t, ofOwners)
	return beganFinalizing
}

// metadataOf leaves out a Project's reference to its organization. The organization's own deletion sees to its
// projects, and the reference must not keep a project whose other owners have gone.
func (c *collector) metadataOf(ctx context.Context, record *mirror.Record) (*metav1.ObjectMeta, error) {
	object, err := c.Source.Metadata(ctx, record)
	if err == nil && c.locate(record.Key).Resource == kinds.Projects {
		object.OwnerReferences = slices.DeleteFunc(object.OwnerReferences, tenants.IsOrganizationReference)
	}
	return object, err
}

func isOrphaning(object *metav1.ObjectMeta) bool {
	return object.DeletionTimestamp != nil && slices.Contains(object.Finalizers, metav1.FinalizerOrphanDependents)
}

func isWaitingForDependents(object *metav1.ObjectMeta) bool {
	return object.DeletionTimestamp != nil && slices.Contains(object.Finalizers, metav1.FinalizerDeleteDependents)
}
