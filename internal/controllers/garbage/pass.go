package garbage

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// errLookAgain means that nothing is wrong, but no event will say when the object needs collecting.
var errLookAgain = errors.New("it must be looked at again later")

// pass is one tenant's turn.
type pass struct {
	*collector
	*tenant
	scope  scope.Scope
	served resources.Set
	ends   time.Time
	// byOwnerName is the tenant's index turned round. It is built on first use.
	byOwnerName map[nameHash][]string
}

func (p *pass) isOver() bool { return time.Now().After(p.ends) }

// workThrough does at least one of the keys, and returns those that the turn has no time for.
func (p *pass) workThrough(ctx context.Context, keys sets.Set[string], do func(context.Context, string) error) sets.Set[string] {
	for key := range keys {
		keys.Delete(key)
		if outcome := do(ctx, key); !isInBackend(key) {
			p.settle(ctx, key, outcome)
		} else if outcome != nil && !apierrors.IsNotFound(outcome) {
			p.sweep.unfinished = outcome
		}
		if p.isOver() {
			return keys
		}
	}
	return sets.New[string]() // An emptied map keeps its size.
}

// node is an object's metadata as the mirror has it now, or as a backend listed it.
type node struct {
	*metav1.ObjectMeta
	key string
	at  keys.Location
	// backend is nil for an object that is stored here.
	backend *resources.Resource
}

// read returns nil for an object that has gone.
func (p *pass) read(ctx context.Context, key string) (*node, error) {
	if isInBackend(key) {
		return p.sweep.nodes[key], nil
	}
	record := p.Source.Mirror.Get(key)
	if record == nil {
		return nil, nil
	}
	object, err := p.metadataOf(ctx, record)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errLookAgain, err)
	}
	return &node{ObjectMeta: object, key: key, at: p.locate(key)}, nil
}

// dependentsOf yields each object that names owner, with that reference. One that cannot be read holds nobody up.
func (p *pass) dependentsOf(ctx context.Context, owner *node) iter.Seq2[*node, metav1.OwnerReference] {
	if p.byOwnerName == nil {
		p.byOwnerName = map[nameHash][]string{}
		for key, owners := range p.owned {
			for _, name := range owners {
				p.byOwnerName[name] = append(p.byOwnerName[name], key)
			}
		}
		if p.sweep != nil {
			for key, object := range p.sweep.nodes {
				for _, reference := range object.OwnerReferences {
					name := hashOf(reference.Name)
					p.byOwnerName[name] = append(p.byOwnerName[name], key)
				}
			}
		}
	}
	return func(yield func(*node, metav1.OwnerReference) bool) {
		for _, key := range p.byOwnerName[hashOf(owner.Name)] {
			dependent, err := p.read(ctx, key)
			if errors.Is(err, objects.ErrMayPass) {
				p.unread.Insert(key)
				p.settle(ctx, key, err)
			}
			if dependent == nil {
				continue
			}
			for _, reference := range dependent.OwnerReferences {
				if reference.UID == owner.UID && !yield(dependent, reference) {
					return
				}
			}
		}
	}
}

// examine deletes an object that no owner keeps any more. If one still does, it drops the references to the others.
func (p *pass) examine(ctx context.Context, key string) error {
	if p.KeepDependents {
		return nil
	}
	object, err := p.read(ctx, key)
	if object == nil || object.DeletionTimestamp != nil || len(object.OwnerReferences) == 0 {
		return err
	}
	// An object may have thousands of references, so its owners share one time limit, and none is read twice.
	lookups, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	read := map[string]*node{}
	var kept []metav1.OwnerReference
	var someoneWaits bool
	var outcome error
	for _, reference := range object.OwnerReferences {
		state, err := p.stateOf(lookups, object, reference, read)
		switch {
		case err != nil:
			return err
		case state == waiting:
			someoneWaits = true
		case state == presentElsewhere && !isInBackend(key):
			kept, outcome = append(kept, reference), errLookAgain
		case state != absent:
			kept = append(kept, reference)
		}
	}
	switch {
	case len(kept) == len(object.OwnerReferences):
		return outcome
	case len(kept) > 0:
		return p.patch(ctx, object, clients.MetadataPatch{OwnerReferences: kept})
	case someoneWaits:
		return p.deleteForWaitingOwner(ctx, object)
	default:
		return p.delete(ctx, object, ownPolicy(object))
	}
}

// ownPolicy is the one that an object's finalizers ask for.
func ownPolicy(object *node) metav1.DeletionPropagation {
	switch {
	case slices.Contains(object.Finalizers, metav1.FinalizerOrphanDependents):
		return metav1.DeletePropagationOrphan
	case slices.Contains(object.Finalizers, metav1.FinalizerDeleteDependents):
		return metav1.DeletePropagationForeground
	default:
		return metav1.DeletePropagationBackground
	}
}

// deleteForWaitingOwner passes a foreground deletion on down.
func (p *pass) deleteForWaitingOwner(ctx context.Context, object *node) error {
	policy := ownPolicy(object)
	for dependent := range p.dependentsOf(ctx, object) {
		policy = metav1.DeletePropagationForeground
		if !isWaitingForDependents(dependent.ObjectMeta) {
			continue
		}
		// This may be a cycle, in which each would wait for the next for ever.
		for i, reference := range object.OwnerReferences {
			if blocks(reference) {
				object.OwnerReferences[i].BlockOwnerDeletion = new(false)
			}
		}
		if err := p.patch(ctx, object, clients.MetadataPatch{OwnerReferences: object.OwnerReferences}); err != nil {
			return err
		}
		break
	}
	return p.delete(ctx, object, policy)
}

func blocks(reference metav1.OwnerReference) bool {
	return reference.BlockOwnerDeletion != nil && *reference.BlockOwnerDeletion
}

// finalize lets an owner go once its dependents are orphaned, or once none blocks it.
func (p *pass) finalize(ctx context.Context, key string) error {
	owner, err := p.read(ctx, key)
	switch {
	case owner == nil:
		return err
	case isOrphaning(owner.ObjectMeta):
		return p.orphanDependents(ctx, owner)
	case !isWaitingForDependents(owner.ObjectMeta):
		return nil
	}
	// A backend that does not answer holds nobody up. Its dependents go once it is back.
	for dependent, reference := range p.dependentsOf(ctx, owner) {
		if blocks(reference) && !p.KeepDependents {
			if isInBackend(dependent.key) {
				p.sweep.unfinished = errLookAgain
			}
			return nil
		}
	}
	return p.patch(ctx, owner, clients.MetadataPatch{Finalizers: clients.Without(owner.Finalizers, metav1.FinalizerDeleteDependents)})
}

func (p *pass) orphanDependents(ctx context.Context, owner *node) error {
	for dependent := range p.dependentsOf(ctx, owner) {
		others := slices.DeleteFunc(slices.Clone(dependent.OwnerReferences), func(r metav1.OwnerReference) bool { return r.UID == owner.UID })
		if err := p.patch(ctx, dependent, clients.MetadataPatch{OwnerReferences: others}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		if p.isOver() {
			return nil // That change brings the next turn.
		}
	}
	if len(p.unread) > 0 || p.sweep.failure != nil {
		// One that kept its reference would be deleted as soon as it could be read. Its retry brings the next turn.
		return nil
	}
	return p.patch(ctx, owner, clients.MetadataPatch{Finalizers: clients.Without(owner.Finalizers, metav1.FinalizerOrphanDependents)})
}
