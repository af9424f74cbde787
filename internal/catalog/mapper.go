package catalog

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// RESTMapper maps from the catalog, so it is never stale, and a dead backend neither
// delays nor empties it. It has only the methods that upstream's garbage collector and
// admission policies call.
type RESTMapper struct {
	meta.RESTMapper
	Catalog *Catalog
}

// Reset has nothing to do.
func (RESTMapper) Reset() {}

// KindFor takes only a complete resource.
func (m RESTMapper) KindFor(resource schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	for _, r := range m.Catalog.Current().Resources {
		if r.GroupVersionResource == resource {
			return r.GroupVersion().WithKind(r.Kind), nil
		}
	}
	return schema.GroupVersionKind{}, &meta.NoResourceMatchError{PartialResource: resource}
}

// RESTMapping returns the most preferred of the versions, or of all if none is given.
func (m RESTMapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	for _, r := range m.Catalog.Current().Resources {
		if r.Group != kind.Group || r.Kind != kind.Kind || len(versions) > 0 && !slices.Contains(versions, r.Version) {
			continue
		}
		mapping := &meta.RESTMapping{Resource: r.GroupVersionResource, GroupVersionKind: kind.WithVersion(r.Version), Scope: meta.RESTScopeRoot}
		if r.Namespaced {
			mapping.Scope = meta.RESTScopeNamespace
		}
		return mapping, nil
	}
	return nil, &meta.NoKindMatchError{GroupKind: kind, SearchedVersions: versions}
}
