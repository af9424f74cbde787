package discovery

import (
	"slices"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
)

// Served is the server's unfiltered aggregated discovery. A document that lists only
// groups or versions needs it to tell which of them policy has emptied.
type Served struct {
	// Groups is /api and /apis together.
	Groups []apidiscoveryv2.APIGroupDiscovery
	// CoreETag and GroupsETag are the tags of /api and /apis.
	CoreETag, GroupsETag string
}

func (s Served) versionsOf(group string) []apidiscoveryv2.APIVersionDiscovery {
	for i := range s.Groups {
		if s.Groups[i].Name == group {
			return s.Groups[i].Versions
		}
	}
	return nil
}

// ShowsPath reports whether a URL path, without its tenant prefix, leads to something that the view shows.
func (v View) ShowsPath(path string, served Served) bool {
	switch p := apipath.Parse(path); p.Kind {
	case apipath.Other:
		return false
	case apipath.Group:
		return v.showsGroup(p.Group, served)
	case apipath.GroupVersion:
		return v.showsVersion(p.GroupVersion(), served)
	case apipath.Resource:
		return v.Shows(p.GroupVersionResource)
	case apipath.OpenAPIV3:
		return v.ShowsPath(p.Described, served)
	default:
		return true
	}
}

func (v View) showsGroup(group string, served Served) bool {
	versions := served.versionsOf(group)
	if len(versions) == 0 {
		return !v.hidesGroupWholly(group)
	}
	return slices.ContainsFunc(versions, func(version apidiscoveryv2.APIVersionDiscovery) bool {
		return v.keepsVersion(group, version)
	})
}

func (v View) showsVersion(gv schema.GroupVersion, served Served) bool {
	for _, version := range served.versionsOf(gv.Group) {
		if version.Version == gv.Version {
			return v.keepsVersion(gv.Group, version)
		}
	}
	return !v.hidesWholly(gv)
}

// keepsVersion drops a version only when it is known to have nothing to show.
func (v View) keepsVersion(group string, version apidiscoveryv2.APIVersionDiscovery) bool {
	gv := schema.GroupVersion{Group: group, Version: version.Version}
	if version.Freshness == apidiscoveryv2.DiscoveryFreshnessStale || len(version.Resources) == 0 {
		return !v.hidesWholly(gv)
	}
	return slices.ContainsFunc(version.Resources, func(r apidiscoveryv2.APIResourceDiscovery) bool {
		return v.Shows(gv.WithResource(r.Resource))
	})
}
