// Package keys says where in etcd an object is kept, and whose object a key holds.
//
// A key is ROOT/[GROUP/]RESOURCE/[SEGMENT/][NAMESPACE/]NAME. The segment is a project's
// name or PlatformSegment, and platform-wide kinds have none. This is storage format 1.
//
// A project's own definitions, and the objects of its own kinds, are under ROOT/_own/PROJECT/GROUP/RESOURCE/,
// where nothing that reads the platform's kinds can meet them.
package keys

import (
	"fmt"
	"iter"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// PlatformSegment takes a project's place in the platform's own keys. No project can have this name.
const PlatformSegment = "_platform"

// OwnFolder, below the root, holds every project's own APIs.
const OwnFolder = "_own"

// OwnKinds stands for all of projects' own kinds where a name that a tenant chose must not appear, as in metrics.
var OwnKinds = schema.GroupResource{Group: "tenantplane.io", Resource: "ownkinds"}

// Root is the prefix of all of a server's keys, with a slash at each end.
type Root string

// NewRoot returns the root for --etcd-prefix.
func NewRoot(etcdPrefix string) Root {
	return Root(strings.TrimSuffix(path.Join("/", etcdPrefix), "/") + "/")
}

// SegmentOf returns the segment of a scope. Organizations and users use the platform's data.
func SegmentOf(s scope.Scope) string {
	if s.Type == scope.Project {
		return s.Name
	}
	return PlatformSegment
}

// Collection returns the prefix of a resource's keys, in every tenant.
func (r Root) Collection(resource schema.GroupResource) string {
	if resource == OwnKinds {
		return r.own()
	}
	if kinds.IsBuiltInGroup(resource.Group) && resource != kinds.CRDs && resource != kinds.APIServices {
		return string(r) + resource.Resource + "/"
	}
	return string(r) + resource.Group + "/" + resource.Resource + "/"
}

// Prefix returns the prefix of the keys that a scope has of a resource, in one namespace or, if that is empty, in all.
func (r Root) Prefix(resource schema.GroupResource, s scope.Scope, namespace string) string {
	prefix := r.Collection(resource)
	if kinds.ClassOf(resource) == kinds.PerProject {
		prefix += SegmentOf(s) + "/"
	}
	if namespace != "" {
		prefix += namespace + "/"
	}
	return prefix
}

func (r Root) own() string { return string(r) + OwnFolder + "/" }

// PrefixesOf returns, in order, prefixes that cover what a scope has of some resources. Given a namespace, they cover at least that.
func (r Root) PrefixesOf(s scope.Scope, resources iter.Seq[schema.GroupResource], namespace string) []string {
	prefixes := sets.New[string]()
	for resource := range resources {
		if kinds.ClassOf(resource) == kinds.PerProject {
			prefixes.Insert(r.Prefix(resource, s, namespace))
		}
		if s.IsProject() {
			prefixes.Insert(r.own() + s.Name + "/")
		}
	}
	return sets.List(prefixes)
}

// DefinedIn returns the prefix of the objects of a CRD that a scope holds. For one of the platform's, they are in every tenant.
func (r Root) DefinedIn(s scope.Scope, resource schema.GroupResource) string {
	if s.IsProject() {
		return r.OwnPrefix(resource, s.Name, "")
	}
	return r.Collection(resource)
}

// Holding returns the collections in which any scope may keep objects under a resource's name.
func (r Root) Holding(resource schema.GroupResource) []string {
	return slices.Compact([]string{r.Collection(resource), r.own()})
}

// OwnPrefix is Prefix for a project's definitions, or for one of its own kinds.
func (r Root) OwnPrefix(resource schema.GroupResource, project, namespace string) string {
	return path.Join(r.own(), project, resource.Group, resource.Resource, namespace) + "/"
}

// Key undoes Parse. For a location with no name it returns a prefix.
func (r Root) Key(at Location) string {
	if at.IsOwn {
		return r.OwnPrefix(at.Resource, at.Segment, at.Namespace) + at.Name
	}
	return r.Prefix(at.Resource, at.Scope(), at.Namespace) + at.Name
}

// Location is what a key says of its object.
type Location struct {
	// Collection is the prefix of the resource's keys.
	Collection string
	// Resource is empty for a key that holds no object of a known kind.
	Resource schema.GroupResource
	// Segment is empty for a platform-wide kind.
	Segment         string
	Namespace, Name string
	// IsOwn is true in OwnFolder, all of which is one collection.
	IsOwn bool
}

// Parse reads a key under the root. Given only a prefix, it leaves the later fields empty.
func (r Root) Parse(key string) Location {
	var l Location
	first, rest, _ := strings.Cut(strings.TrimPrefix(key, string(r)), "/")
	if first == OwnFolder {
		l.IsOwn, l.Collection = true, key[:len(key)-len(rest)]
		l.Segment, rest, _ = strings.Cut(rest, "/")
		l.Resource.Group, rest, _ = strings.Cut(rest, "/")
		l.Resource.Resource, rest, _ = strings.Cut(rest, "/")
		return l.named(rest)
	}
	// A group always has a dot, and a plural never does.
	if strings.Contains(first, ".") {
		l.Resource.Group = first
		l.Resource.Resource, rest, _ = strings.Cut(rest, "/")
	} else {
		l.Resource, _ = kinds.BuiltInNamed(first)
	}
	l.Collection = key[:len(key)-len(rest)]
	if kinds.ClassOf(l.Resource) == kinds.PerProject {
		l.Segment, rest, _ = strings.Cut(rest, "/")
	}
	return l.named(rest)
}

func (l Location) named(namespaceAndName string) Location {
	l.Name = namespaceAndName
	if namespace, name, namespaced := strings.Cut(namespaceAndName, "/"); namespaced {
		l.Namespace, l.Name = namespace, name
	}
	return l
}

// CollectionResource is Resource, or OwnKinds.
func (l Location) CollectionResource() schema.GroupResource {
	if l.IsOwn {
		return OwnKinds
	}
	return l.Resource
}

// Definition returns where the CRD of a custom resource is.
func (l Location) Definition() Location {
	crd := Location{Resource: kinds.CRDs, Name: l.Resource.String(), IsOwn: l.IsOwn}
	if l.IsOwn {
		crd.Segment = l.Segment
	}
	return crd
}

// Scope returns the project that the object belongs to, or else the platform.
func (l Location) Scope() scope.Scope {
	if l.Segment == "" || l.Segment == PlatformSegment {
		return scope.ForPlatform()
	}
	return scope.ForProject(l.Segment)
}

// String names the object for a message.
func (l Location) String() string {
	return fmt.Sprintf("%s %q in %s", l.Resource, path.Join(l.Namespace, l.Name), l.Scope())
}
