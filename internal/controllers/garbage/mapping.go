package garbage

import (
	"cmp"
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/catalog"
)

// place is where the objects of an owner's kind are. It is decided once, since a backend may come or go at any moment.
type place int

const (
	inMirror place = iota
	amongOwnKinds
	inBackend
)

type ownerKind struct {
	*meta.RESTMapping
	place place
}

// maxOwnKinds bounds what is remembered of a project that makes and deletes CRDs without end.
const maxOwnKinds = 1000

// mappingInTenant never takes a kind in a group of the project's own for the platform's.
func (p *pass) mappingInTenant(ctx context.Context, kind schema.GroupVersionKind) (ownerKind, error) {
	own := p.OwnAPIs.Of(ctx, p.scope)
	if !own.Owns(kind.Group) {
		if mapping, err := p.mappingOf(kind); err == nil || p.ownKinds[kind.GroupKind()] == nil {
			return mapping, err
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
		return ownerKind{RESTMapping: mapping, place: amongOwnKinds}, nil
	}
	return ownerKind{}, &meta.NoKindMatchError{GroupKind: kind.GroupKind()}
}

// mappingOf remembers the kinds that were stored here, since a CRD goes within moments of its last object.
func (c *collector) mappingOf(kind schema.GroupVersionKind) (ownerKind, error) {
	mapping, err := catalog.RESTMapper{Catalog: c.Catalog}.RESTMapping(kind.GroupKind(), kind.Version)
	if c.Backends.Serves(kind.GroupVersion()) {
		c.storedKinds.Delete(kind.GroupKind())
		return ownerKind{RESTMapping: mapping, place: inBackend}, err
	}
	if err == nil && c.isStoredHere(mapping.Resource.GroupResource()) {
		c.storedKinds.Store(kind.GroupKind(), mapping)
		return ownerKind{RESTMapping: mapping, place: inMirror}, nil
	}
	if remembered, ok := c.storedKinds.Load(kind.GroupKind()); ok {
		return ownerKind{RESTMapping: remembered.(*meta.RESTMapping), place: inMirror}, nil
	}
	return ownerKind{}, cmp.Or(err, errors.New("the backend of its owner's kind has been unregistered"))
}
