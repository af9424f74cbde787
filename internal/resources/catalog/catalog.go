// Package catalog knows every resource that the server serves, before any filtering.
package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	clientdiscovery "k8s.io/client-go/discovery"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/kube/inprocess"
	"github.com/tenantplane/tenantplane/pkg/discovery"
)

// Resource is one resource in one version.
type Resource struct {
	schema.GroupVersionResource
	Kind       string
	Singular   string
	ShortNames []string
	Namespaced bool
	Verbs      []string
	HasStatus  bool
}

// Supports reports whether the resource has all the verbs.
func (r Resource) Supports(verbs ...string) bool {
	return !slices.ContainsFunc(verbs, func(verb string) bool { return !slices.Contains(r.Verbs, verb) })
}

// Snapshot is the catalog at one moment. It is shared, and must not be changed.
type Snapshot struct {
	discovery.Served
	// Resources has every version, preferred ones first. A dead backend keeps those it last had.
	Resources []Resource
	// Unknown lists the versions of dead backends that have not answered since the server started.
	Unknown []schema.GroupVersion

	versions    map[schema.GroupResource][]Resource
	buildMapper sync.Once
	builtMapper meta.RESTMapper
}

// NewSnapshot reads aggregated discovery. It remembers a stale version's resources from previous, if any.
func NewSnapshot(served discovery.Served, previous *Snapshot) *Snapshot {
	s := &Snapshot{Served: served, versions: map[schema.GroupResource][]Resource{}}
	for _, group := range served.Groups {
		for _, version := range group.Versions {
			gv := schema.GroupVersion{Group: group.Name, Version: version.Version}
			if version.Freshness == apidiscoveryv2.DiscoveryFreshnessStale {
				s.remember(gv, previous)
				continue
			}
			for _, r := range version.Resources {
				if r.ResponseKind != nil {
					s.Resources = append(s.Resources, newResource(gv, r))
				}
			}
		}
	}
	for _, r := range s.Resources {
		s.versions[r.GroupResource()] = append(s.versions[r.GroupResource()], r)
	}
	return s
}

func newResource(gv schema.GroupVersion, r apidiscoveryv2.APIResourceDiscovery) Resource {
	isStatus := func(sub apidiscoveryv2.APISubresourceDiscovery) bool { return sub.Subresource == "status" }
	return Resource{
		GroupVersionResource: gv.WithResource(r.Resource),
		Kind:                 r.ResponseKind.Kind,
		Singular:             r.SingularResource,
		ShortNames:           r.ShortNames,
		Namespaced:           r.Scope == apidiscoveryv2.ScopeNamespace,
		Verbs:                r.Verbs,
		HasStatus:            slices.ContainsFunc(r.Subresources, isStatus),
	}
}

func (s *Snapshot) remember(gv schema.GroupVersion, previous *Snapshot) {
	known := len(s.Resources)
	if previous != nil {
		for _, r := range previous.Resources {
			if r.GroupVersion() == gv {
				s.Resources = append(s.Resources, r)
			}
		}
	}
	if len(s.Resources) == known {
		s.Unknown = append(s.Unknown, gv)
	}
}

// VersionsOf returns a resource in each of its versions, the preferred one first.
func (s *Snapshot) VersionsOf(resource schema.GroupResource) []Resource { return s.versions[resource] }

// Knows reports whether a version's resources are known. Just after a start, a backend's version is not even listed.
func (s *Snapshot) Knows(gv schema.GroupVersion) bool {
	return !slices.Contains(s.Unknown, gv) && s.Lists(gv)
}

// Lists reports whether discovery has a version, fresh or stale.
func (s *Snapshot) Lists(gv schema.GroupVersion) bool {
	return slices.ContainsFunc(s.Groups, func(group apidiscoveryv2.APIGroupDiscovery) bool {
		return group.Name == gv.Group && slices.ContainsFunc(group.Versions, func(v apidiscoveryv2.APIVersionDiscovery) bool { return v.Version == gv.Version })
	})
}

// Preferred returns each resource once, in its preferred version.
func (s *Snapshot) Preferred() []Resource {
	seen := make(map[schema.GroupResource]bool, len(s.Resources))
	return slices.DeleteFunc(slices.Clone(s.Resources), func(r Resource) bool {
		repeated := seen[r.GroupResource()]
		seen[r.GroupResource()] = true
		return repeated
	})
}

// Catalog follows the server's own aggregated discovery.
type Catalog struct {
	core, groups  http.Handler
	invalidations atomic.Uint64

	mu      sync.Mutex
	current atomic.Pointer[reading]
}

type reading struct {
	*Snapshot
	invalidations uint64
}

// New returns an empty catalog, to be filled by Follow.
func New() *Catalog {
	c := &Catalog{}
	c.current.Store(&reading{Snapshot: &Snapshot{}})
	return c
}

// Follow takes the one invalidation callback of each manager. Call it before the server runs.
func (c *Catalog) Follow(core, groups aggregated.ResourceManager) {
	c.core, c.groups = core, groups
	invalidate := func() { c.invalidations.Add(1) }
	core.AddInvalidationCallback(invalidate)
	groups.AddInvalidationCallback(invalidate)
	invalidate()
}

// Run reads the catalog every second, so that a backend's resources are known by the
// time it dies even if nobody asked for them.
func (c *Catalog) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) { c.Current() }, time.Second)
}

// Current returns what is served now. While nothing changes it costs two atomic loads.
func (c *Catalog) Current() *Snapshot {
	if last := c.current.Load(); last.invalidations == c.invalidations.Load() {
		return last.Snapshot
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.current.Load()
	// Counted before reading, so that a change during the read forces another.
	if invalidations := c.invalidations.Load(); last.invalidations != invalidations {
		next, err := c.read(last, invalidations)
		if err != nil {
			klog.ErrorS(err, "Cannot read the server's own discovery")
			return last.Snapshot
		}
		c.current.Store(next)
	}
	return c.current.Load().Snapshot
}

func (c *Catalog) read(last *reading, invalidations uint64) (*reading, error) {
	core, coreETag, err := fetch(c.core, "/api")
	if err != nil {
		return nil, err
	}
	groups, groupsETag, err := fetch(c.groups, "/apis")
	if err != nil {
		return nil, err
	}
	// Upstream invalidates once a minute for each backend, whether or not it changed.
	if coreETag == last.CoreETag && groupsETag == last.GroupsETag {
		return &reading{Snapshot: last.Snapshot, invalidations: invalidations}, nil
	}
	served := discovery.Served{Groups: slices.Concat(core, groups), CoreETag: coreETag, GroupsETag: groupsETag}
	return &reading{Snapshot: NewSnapshot(served, last.Snapshot), invalidations: invalidations}, nil
}

func fetch(handler http.Handler, path string) (groups []apidiscoveryv2.APIGroupDiscovery, etag string, err error) {
	response := inprocess.Get(context.Background(), handler, path, clientdiscovery.AcceptV2, "")
	if response.Code != http.StatusOK {
		return nil, "", fmt.Errorf("%s answered %d", path, response.Code)
	}
	var list apidiscoveryv2.APIGroupDiscoveryList
	err = json.Unmarshal(response.Body, &list)
	return list.Items, response.Header.Get("ETag"), err
}
