package garbage

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// lookupTimeout bounds how long one object's owners can keep a worker.
const lookupTimeout = 5 * time.Second

type ownerState int

const (
	absent ownerState = iota
	present
	// presentElsewhere is in a backend or, for a project, at the platform. The tenant will not hear when it goes.
	presentElsewhere
	// waiting is being deleted in the foreground.
	waiting
)

// stateOf says absent only on proof that the owner is gone. In any doubt it fails, and nothing is deleted.
func (p *pass) stateOf(ctx context.Context, dependent *node, reference metav1.OwnerReference, read map[string]*node) (ownerState, error) {
	state, err := p.lookFor(ctx, dependent, reference, read)
	// With no webhook, nobody knew the owner's UID before it was stored. A mirror that has the dependent has then seen the owner's creation.
	if err == nil && state == absent && p.mayCallWebhooks() && !p.missing.isGone(reference.UID, time.Now()) {
		return absent, fmt.Errorf("%w: its owner may yet be stored", errLookAgain)
	}
	return state, err
}

func (p *pass) lookFor(ctx context.Context, dependent *node, reference metav1.OwnerReference, read map[string]*node) (ownerState, error) {
	if err := ctx.Err(); err != nil {
		return absent, fmt.Errorf("%w: %w", errLookAgain, err)
	}
	kind := schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind)
	r, isKnown := p.resourceOf(kind)
	resource, namespace := r.GroupResource(), ""
	if r.Namespaced {
		namespace = dependent.at.Namespace
	}
	switch {
	case !isKnown:
		return absent, fmt.Errorf("%w: its owner's kind, %s, is not served", errLookAgain, kind)
	case r.Namespaced && namespace == "":
		return absent, fmt.Errorf("%w: it has no namespace, and its owner's kind needs one", errLookAgain)
	case r.Origin == resources.Backend:
		state, err := p.askBackend(ctx, r, namespace, reference)
		if state == absent && p.mayBeAnyTenants(dependent) && !r.IsShared {
			return presentElsewhere, err
		}
		return state, err
	case kinds.ClassOf(resource) == kinds.Unstored:
		return absent, fmt.Errorf("%w: its owner's kind is never stored", errLookAgain)
	}

	owner, err := p.readOnce(ctx, p.served.At(r, namespace, reference.Name), read)
	if err == nil && kinds.ClassOf(resource) == kinds.PlatformWide && (owner == nil || owner.UID != reference.UID) {
		// A project may have objects of such a kind beside the platform's.
		owner, err = p.readOnce(ctx, keys.Location{Resource: resource, Namespace: namespace, Name: reference.Name}, read)
	}
	switch {
	case err != nil:
		return absent, err
	case owner == nil || owner.UID != reference.UID:
		if p.mayBeAnyTenants(dependent) {
			return p.stateInAnyProject(ctx, resource, namespace, reference)
		}
		return absent, nil
	case owner.at.Scope() != p.scope:
		return presentElsewhere, nil
	case isWaitingForDependents(owner.ObjectMeta):
		return waiting, nil
	default:
		return present, nil
	}
}

// maxOwnersKinds bounds what is remembered of a tenant that makes and deletes CRDs without end.
const maxOwnersKinds = 1000

// resourceOf knows nothing of a kind whose backend has been unregistered, even while discovery still lists it.
func (p *pass) resourceOf(kind schema.GroupVersionKind) (_ resources.Resource, isKnown bool) {
	r := p.served.OfKind(kind)
	isKnown = r.Kind != "" && r.Origin != resources.Unknown
	switch {
	case r.Origin == resources.Backend:
		delete(p.ownersKinds, kind.GroupKind())
	case !isKnown:
		r, isKnown = p.ownersKinds[kind.GroupKind()]
	default:
		if p.ownersKinds == nil || len(p.ownersKinds) > maxOwnersKinds {
			p.ownersKinds = map[schema.GroupKind]resources.Resource{}
		}
		r.CRD = nil // It would keep an old schema in memory.
		p.ownersKinds[kind.GroupKind()] = r
	}
	return r, isKnown
}

func (p *pass) readOnce(ctx context.Context, at keys.Location, read map[string]*node) (_ *node, err error) {
	key := p.Source.Mirror.Root.Key(at)
	if read[key] == nil {
		read[key], err = p.read(ctx, key)
	}
	return read[key], err
}

// mayBeAnyTenants is true in a backend that shows the platform every tenant's objects. A project may hold the owner of such an object.
func (p *pass) mayBeAnyTenants(object *node) bool {
	return isInBackend(object.key) && object.backend.IsShared
}

func (p *pass) stateInAnyProject(ctx context.Context, resource schema.GroupResource, namespace string, reference metav1.OwnerReference) (ownerState, error) {
	records, _ := p.Source.Mirror.List(mirror.Prefix(p.Source.Mirror.Root.Collection(resource)))
	for _, record := range records {
		if at := p.locate(record.Key); at.Namespace == namespace && at.Name == reference.Name {
			if owner, err := p.read(ctx, record.Key); err != nil || owner != nil && owner.UID == reference.UID {
				return presentElsewhere, err
			}
		}
	}
	return absent, nil
}

func (p *pass) askBackend(ctx context.Context, r resources.Resource, namespace string, reference metav1.OwnerReference) (ownerState, error) {
	if p.sweep != nil && p.sweep.lasting.Has(reference.UID) {
		return presentElsewhere, nil
	}
	client := p.Client.Resource(r.GroupVersionResource).Namespace(namespace)
	owner, err := client.Get(ctx, reference.Name, metav1.GetOptions{})
	switch {
	case isAbout(err, reference.Name), apierrors.IsNotFound(err) && isNotListed(ctx, client, reference.Name):
		return absent, nil
	case err != nil:
		// The cause is not wrapped, or a 404 would pass for one about the dependent.
		return absent, fmt.Errorf("%w: %s", errLookAgain, err.Error())
	case owner.UID == "":
		return absent, fmt.Errorf("%w: the backend's answer is no object", errLookAgain)
	case owner.UID != reference.UID:
		return absent, nil
	case isWaitingForDependents(&owner.ObjectMeta) && p.served.HasDataIn(r):
		return waiting, nil
	default:
		return presentElsewhere, nil
	}
}
