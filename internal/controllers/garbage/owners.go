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
func (p *pass) stateOf(ctx context.Context, dependent keys.Location, reference metav1.OwnerReference, read map[string]*node) (ownerState, error) {
	if err := ctx.Err(); err != nil {
		return absent, fmt.Errorf("%w: %w", errLookAgain, err)
	}
	mapping, err := p.mappingOf(schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind))
	if err != nil {
		return absent, fmt.Errorf("%w: %w", errLookAgain, err)
	}
	resource, namespace := mapping.Resource.GroupResource(), ""
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		namespace = dependent.Namespace
		if namespace == "" {
			return absent, fmt.Errorf("%w: it has no namespace, and its owner's kind needs one", errLookAgain)
		}
	}
	switch {
	case p.IsBackend(mapping.Resource.GroupVersion()):
		return p.askBackend(ctx, mapping.Resource, namespace, reference)
	case kinds.ClassOf(resource) == kinds.Unstored:
		return absent, fmt.Errorf("%w: its owner's kind is never stored", errLookAgain)
	}
	key := p.Source.Mirror.Root.Prefix(resource, p.scope, namespace) + reference.Name
	if read[key] == nil {
		read[key], err = p.read(ctx, key)
	}
	switch owner := read[key]; {
	case err != nil:
		return absent, err
	case owner == nil || owner.UID != reference.UID:
		return absent, nil
	case owner.at.Scope() != p.scope:
		return presentElsewhere, nil
	case isWaitingForDependents(owner.ObjectMeta):
		return waiting, nil
	default:
		return present, nil
	}
}

// mappingOf remembers the kinds that were stored here, since a CRD goes within moments of its last object.
func (c *collector) mappingOf(kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	mapping, err := catalog.RESTMapper{Catalog: c.Catalog}.RESTMapping(kind.GroupKind(), kind.Version)
	switch {
	case err != nil:
		if remembered, ok := c.storedKinds.Load(kind.GroupKind()); ok && !c.IsBackend(kind.GroupVersion()) {
			return remembered.(*meta.RESTMapping), nil
		}
	case c.IsBackend(kind.GroupVersion()):
		c.storedKinds.Delete(kind.GroupKind())
	default:
		c.storedKinds.Store(kind.GroupKind(), mapping)
	}
	return mapping, err
}

func (p *pass) askBackend(ctx context.Context, resource schema.GroupVersionResource, namespace string, reference metav1.OwnerReference) (ownerState, error) {
	owner, err := p.Client.Resource(resource).Namespace(namespace).Get(ctx, reference.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && owner.UID != reference.UID:
		return absent, nil
	case err != nil:
		return absent, fmt.Errorf("%w: %w", errLookAgain, err)
	default:
		return presentElsewhere, nil
	}
}
