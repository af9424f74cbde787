package garbage

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/catalog"
	"github.com/tenantplane/tenantplane/internal/kinds"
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

// stateOf says absent only if the owner is known not to exist. In any doubt it fails, and nothing is deleted.
//
// The mirror is enough for that. Nobody knew the owner's UID before it was stored, so a
// mirror that has the dependent has seen the owner's creation too.
func (p *pass) stateOf(ctx context.Context, dependent *node, reference metav1.OwnerReference, read map[string]*node) (ownerState, error) {
	if err := ctx.Err(); err != nil {
		return absent, fmt.Errorf("%w: %w", errLookAgain, err)
	}
	mapping, isOwn, err := p.mappingInTenant(ctx, schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind))
	if err != nil {
		return absent, fmt.Errorf("%w: %w", errLookAgain, err)
	}
	resource, namespace := mapping.Resource.GroupResource(), ""
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		namespace = dependent.at.Namespace
		if namespace == "" {
			return absent, fmt.Errorf("%w: it has no namespace, and its owner's kind needs one", errLookAgain)
		}
	}
	switch {
	case isOwn:
	case p.Backends.Serves(mapping.Resource.GroupVersion()):
		state, err := p.askBackend(ctx, mapping.Resource, namespace, reference)
		if state == absent && p.mayBeAnyTenants(dependent) && p.Backends.KeepsProjectsApart(mapping.Resource.GroupVersion()) {
			return presentElsewhere, err
		}
		return state, err
	case kinds.ClassOf(resource) == kinds.Unstored:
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

// maxOwnKinds bounds what is remembered of a project that makes and deletes CRDs without end.
const maxOwnKinds = 1000

// mappingInTenant never takes a kind in a group of the project's own for the platform's.
func (p *pass) mappingInTenant(ctx context.Context, kind schema.GroupVersionKind) (_ *meta.RESTMapping, isOwn bool, _ error) {
	own := p.OwnAPIs.Of(ctx, p.scope)
	if !own.Owns(kind.Group) {
		if mapping, err := p.mappingOf(kind); err == nil || p.ownKinds[kind.GroupKind()] == nil {
			return mapping, false, err
		}
	}
	for _, defined := range own.Established() {
		if defined.Resource.Group != kind.Group || defined.Accepted.Kind != kind.Kind {
			continue
		}
		if p.ownKinds == nil || len(p.ownKinds) > maxOwnKinds {
			p.ownKinds = map[schema.GroupKind]*meta.RESTMapping{}
		}
		mapping := &meta.RESTMapping{Resource: defined.AsStored().GroupVersionResource, Scope: meta.RESTScopeRoot}
		if defined.IsNamespaced {
			mapping.Scope = meta.RESTScopeNamespace
		}
		p.ownKinds[kind.GroupKind()] = mapping
	}
	if mapping := p.ownKinds[kind.GroupKind()]; mapping != nil {
		return mapping, true, nil
	}
	return nil, true, &meta.NoKindMatchError{GroupKind: kind.GroupKind()}
}

// mappingOf remembers the kinds that were stored here, since a CRD goes within moments of its last object.
func (c *collector) mappingOf(kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	mapping, err := catalog.RESTMapper{Catalog: c.Catalog}.RESTMapping(kind.GroupKind(), kind.Version)
	switch {
	case err != nil:
		if remembered, ok := c.storedKinds.Load(kind.GroupKind()); ok && !c.Backends.Serves(kind.GroupVersion()) {
			return remembered.(*meta.RESTMapping), nil
		}
	case c.Backends.Serves(kind.GroupVersion()):
		c.storedKinds.Delete(kind.GroupKind())
	default:
		c.storedKinds.Store(kind.GroupKind(), mapping)
	}
	return mapping, err
}

func (p *pass) askBackend(ctx context.Context, resource schema.GroupVersionResource, namespace string, reference metav1.OwnerReference) (ownerState, error) {
	if p.sweep != nil && p.sweep.lasting.Has(reference.UID) {
		return presentElsewhere, nil
	}
	owner, err := p.Client.Resource(resource).Namespace(namespace).Get(ctx, reference.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && owner.UID != reference.UID:
		return absent, nil
	case err != nil:
		return absent, fmt.Errorf("%w: %w", errLookAgain, err)
	case isWaitingForDependents(&owner.ObjectMeta) && p.holdsDataOf(p.scope, resource.GroupVersion()):
		return waiting, nil
	default:
		return presentElsewhere, nil
	}
}
