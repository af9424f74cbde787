package catalog

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/restmapper"
)

// RESTMapper is client-go's mapper over the catalog as it is now. It has no cache of its own to reset, and a
// dead backend neither delays nor empties it, as it would a mapper that asks for discovery.
//
// It has only the methods that the garbage collector and upstream's admission policies call.
type RESTMapper struct {
	meta.RESTMapper
	Catalog *Catalog
}

// KindFor returns the kind of a resource.
func (m RESTMapper) KindFor(resource schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	return m.Catalog.Current().mapper().KindFor(resource)
}

// Mapper returns client-go's mapper over some resources, preferred ones first.
func Mapper(resources []Resource) meta.RESTMapper {
	return restmapper.NewDiscoveryRESTMapper(byGroup(resources))
}

// RESTMapping returns the most preferred of the versions, or of all if none is given.
func (m RESTMapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	return m.Catalog.Current().mapper().RESTMapping(kind, versions...)
}

// mapper is built on first use, as most snapshots are replaced before anyone maps from them.
func (s *Snapshot) mapper() meta.RESTMapper {
	s.buildMapper.Do(func() { s.builtMapper = Mapper(s.Resources) })
	return s.builtMapper
}

// byGroup keeps the order of groups and of versions, which is that of preference.
func byGroup(resources []Resource) []*restmapper.APIGroupResources {
	var groups []*restmapper.APIGroupResources
	named := map[string]*restmapper.APIGroupResources{}
	for _, r := range resources {
		version := metav1.GroupVersionForDiscovery{GroupVersion: r.GroupVersion().String(), Version: r.Version}
		group := named[r.Group]
		if group == nil {
			group = &restmapper.APIGroupResources{
				Group:              metav1.APIGroup{Name: r.Group, PreferredVersion: version},
				VersionedResources: map[string][]metav1.APIResource{},
			}
			groups, named[r.Group] = append(groups, group), group
		}
		if !slices.Contains(group.Group.Versions, version) {
			group.Group.Versions = append(group.Group.Versions, version)
		}
		group.VersionedResources[r.Version] = append(group.VersionedResources[r.Version],
			metav1.APIResource{Name: r.Resource, SingularName: r.Singular, Kind: r.Kind, Namespaced: r.Namespaced})
	}
	return groups
}
