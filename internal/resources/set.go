package resources

import (
	"cmp"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyfile"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Set is the resources of one scope, before any policy has hidden some.
type Set struct {
	Scope scope.Scope
	// Defined is nil for a bare set.
	Defined  Defined
	resolver *Resolver
}

func (s Set) isDefinedHere(group string) bool { return s.Defined != nil && s.Defined.Owns(group) }

// IsAnyVersion is true of what an access review may ask about.
func IsAnyVersion(version string) bool { return version == "" || version == "*" }

// Resolve says what a name means. With no version, it takes the preferred one.
func (s Set) Resolve(asked schema.GroupVersionResource) Resource {
	r := Resource{Listing: Listing{GroupVersionResource: asked}}
	isWanted := func(listed Listing) bool {
		return listed.Version == asked.Version || IsAnyVersion(asked.Version)
	}
	if s.isDefinedHere(asked.Group) {
		r.Origin = Project
		for _, defined := range s.Defined.Resources() {
			if defined.GroupResource() != asked.GroupResource() {
				continue
			}
			if defined.IsListed && isWanted(defined.Listing) {
				return defined
			}
			r.Exists = true
		}
		return r
	}

	versions := s.resolver.Catalog.Current().VersionsOf(asked.GroupResource())
	r.Exists = len(versions) > 0
	if at := slices.IndexFunc(versions, isWanted); at >= 0 {
		r.Listing, r.IsListed = versions[at], true
	}
	s.resolver.findDefinition(&r)
	return r
}

// findDefinition looks for a backend first, as the proxy does.
func (r *Resolver) findDefinition(into *Resource) {
	for _, service := range r.backendsOf(into.GroupVersion()) {
		// A backend keeps projects apart only if it has said so. It may serve what it does not list.
		declared := policyfile.ParseParentContexts(service.Annotations[v1alpha1.ParentContextsAnnotation]).Named
		into.Origin, into.Exists = Backend, true
		into.IsShared = into.IsShared || !slices.Contains(declared, scope.Project)
		into.GuardsStatus = into.GuardsStatus || kinds.GuardsStatus(service)
	}
	if into.Origin == Backend {
		return
	}
	if crd, found := r.CRDs.Find(into.GroupResource().String()); found && !kinds.IsBuiltInGroup(into.Group) {
		into.Origin, into.CRD, into.GuardsStatus = CRD, crd, kinds.GuardsStatus(crd)
		into.StorageVersion, _ = apihelpers.GetCRDStorageVersion(crd) // A valid CRD has one.
	} else if !kinds.IsExtension(into.GroupResource()) {
		into.Origin = BuiltIn
	}
}

func (r *Resolver) backendsOf(gv schema.GroupVersion) []*apiregistrationv1.APIService {
	if IsAnyVersion(gv.Version) {
		return slices.DeleteFunc(r.Backends(), func(service *apiregistrationv1.APIService) bool { return service.Spec.Group != gv.Group })
	}
	if service := r.Backend(gv); service != nil {
		return []*apiregistrationv1.APIService{service}
	}
	return nil
}

// OfKind is Resolve for a kind. One that a project has defined is found even in a version that is not served.
func (s Set) OfKind(kind schema.GroupVersionKind) Resource {
	for _, listed := range s.Listed() {
		if listed.Kind == kind.Kind && listed.GroupVersion() == kind.GroupVersion() {
			return s.Resolve(listed.GroupVersionResource)
		}
	}
	if s.isDefinedHere(kind.Group) {
		for _, defined := range s.Defined.Resources() {
			if defined.Kind == kind.Kind && defined.Group == kind.Group {
				defined.IsListed = false
				return defined
			}
		}
	}
	return s.Resolve(kind.GroupVersion().WithResource(""))
}

// Stored returns the resource whose objects this server keeps under a name, if it can serve them.
// It takes the version that they are stored in where it can, since that works when a converter does not.
func (s Set) Stored(name schema.GroupResource) (stored Resource, found bool) {
	if s.isDefinedHere(name.Group) {
		for _, defined := range s.Defined.Resources() {
			if defined.GroupResource() == name {
				return defined, defined.Version != ""
			}
		}
		return Resource{}, false
	}
	for _, listed := range s.resolver.Catalog.Current().VersionsOf(name) {
		if r := s.Resolve(listed.GroupVersionResource); r.Origin != Backend && (!found || r.Version == r.StorageVersion) {
			stored, found = r, true
		}
	}
	return stored, found
}

// Listed returns every version of every resource that discovery has, preferred ones first. It must not be changed.
func (s Set) Listed() []Listing {
	ofPlatform := s.resolver.Catalog.Current().Resources
	if s.Defined == nil || len(s.Defined.Resources()) == 0 {
		return ofPlatform
	}
	var listed []Listing
	for _, defined := range s.Defined.Resources() {
		if defined.IsListed {
			listed = append(listed, defined.Listing)
		}
	}
	return append(listed, slices.DeleteFunc(slices.Clone(ofPlatform), func(r Listing) bool { return s.isDefinedHere(r.Group) })...)
}

// HasDataIn reports whether a resource is a backend's, which shows this scope its own objects and no others.
func (s Set) HasDataIn(r Resource) bool {
	return r.Origin == Backend && (!r.IsShared || s.Scope.Type != scope.Project)
}

// InBackends returns the resources that have the verbs, of each backend that the scope has data in.
// It names apart those backends that have not said what they serve.
func (s Set) InBackends(verbs ...string) (found []Resource, unknown []schema.GroupVersion) {
	served, services := s.resolver.Catalog.Current(), s.resolver.Backends()
	slices.SortFunc(services, func(a, b *apiregistrationv1.APIService) int { return cmp.Compare(a.Name, b.Name) })
	for _, service := range services {
		gv := schema.GroupVersion{Group: service.Spec.Group, Version: service.Spec.Version}
		if !s.HasDataIn(s.Resolve(gv.WithResource(""))) {
			continue
		}
		if !served.Knows(gv) {
			unknown = append(unknown, gv)
		}
		for _, r := range served.Resources {
			if r.GroupVersion() == gv && r.Supports(verbs...) && served.VersionsOf(r.GroupResource())[0].Version == r.Version {
				found = append(found, s.Resolve(r.GroupVersionResource))
			}
		}
	}
	return found, unknown
}

// At returns where one of a stored resource's objects is kept. With no name, it stands for a namespace's or the whole scope's.
func (s Set) At(r Resource, namespace, name string) keys.Location {
	at := keys.Location{Resource: r.GroupResource(), Segment: keys.SegmentOf(s.Scope), Namespace: namespace, Name: name}
	at.IsOwn = r.Origin == Project || s.Scope.IsProject() && kinds.IsDefinition(at.Resource)
	if at.Resource == kinds.EventsV1 {
		at.Resource = kinds.Events
	}
	return at
}

// ContextFor can answer about one resource only. That way a request for any but a definition looks nothing up.
func (s Set) ContextFor(resource schema.GroupResource) kinds.Context {
	return kinds.Context{Scope: s.Scope, OwnAPIs: kinds.IsDefinition(resource) && s.Defined != nil && s.resolver.Projects.ServesDefinitions(s.Scope)}
}

// Extend returns a role as it holds in this scope.
func (s Set) Extend(role *rbacv1.ClusterRole) *rbacv1.ClusterRole {
	if s.Defined == nil {
		return role
	}
	return s.Defined.Extend(role)
}
