package garbage

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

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
	mapping, err := p.mappingInTenant(ctx, schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind))
	if err != nil {
		return absent, fmt.Errorf("%w: %w", errLookAgain, err)
	}
	resource, namespace, isOwn := mapping.Resource.GroupResource(), "", mapping.place == amongOwnKinds
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		namespace = dependent.at.Namespace
		if namespace == "" {
			return absent, fmt.Errorf("%w: it has no namespace, and its owner's kind needs one", errLookAgain)
		}
	}
	switch {
	case mapping.place == inBackend:
		state, err := p.askBackend(ctx, mapping.Resource, namespace, reference)
		if state == absent && p.mayBeAnyTenants(dependent) && p.Backends.KeepsProjectsApart(mapping.Resource.GroupVersion()) {
			return presentElsewhere, err
		}
		return state, err
	case !isOwn && kinds.ClassOf(resource) == kinds.Unstored:
		return absent, fmt.Errorf("%w: its owner's kind is never stored", errLookAgain)
	}
	at := keys.Location{
		Resource: resource, Segment: keys.SegmentOf(p.scope), Namespace: namespace, Name: reference.Name,
		IsOwn: isOwn || p.scope.IsProject() && kinds.IsDefinition(resource),
	}
	owner, err := p.readOnce(ctx, at, read)
	if err == nil && at.IsOwn && !isOwn && (owner == nil || owner.UID != reference.UID) {
		at.IsOwn = false // A definition may be the project's or the platform's.
		owner, err = p.readOnce(ctx, at, read)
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

func (p *pass) readOnce(ctx context.Context, at keys.Location, read map[string]*node) (_ *node, err error) {
	key := p.Source.Mirror.Root.Key(at)
	if read[key] == nil {
		read[key], err = p.read(ctx, key)
	}
	return read[key], err
}

// mayBeAnyTenants is true in a backend that shows the platform every tenant's objects. A project may hold the owner of such an object.
func (p *pass) mayBeAnyTenants(object *node) bool {
	return isInBackend(object.key) && !p.Backends.KeepsProjectsApart(object.backend)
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

func (p *pass) askBackend(ctx context.Context, resource schema.GroupVersionResource, namespace string, reference metav1.OwnerReference) (ownerState, error) {
	if p.sweep != nil && p.sweep.lasting.Has(reference.UID) {
		return presentElsewhere, nil
	}
	client := p.Client.Resource(resource).Namespace(namespace)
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
	case isWaitingForDependents(&owner.ObjectMeta) && p.holdsDataOf(p.scope, resource.GroupVersion()):
		return waiting, nil
	default:
		return presentElsewhere, nil
	}
}
