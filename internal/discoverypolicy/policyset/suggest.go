package policyset

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

const (
	// tooFar is the distance of names that have nothing to do with each other.
	tooFar = 100
	// wrongGroup is further than any typo, so that a near miss in the right group wins.
	wrongGroup = 5
)

// Suggest returns what a name that matches nothing was probably meant to be.
func Suggest(named schema.GroupResource, known []catalog.Resource) (schema.GroupResource, bool) {
	var best schema.GroupResource
	bestDistance := tooFar
	for _, r := range known {
		resource, group := resourceDistance(named.Resource, r), groupDistance(named.Group, r.Group)
		// A CRD may reuse any plural in a group of its own, but no CRD joins a built-in group.
		if group == tooFar && resource <= 1 && named.Resource != wildcard && kinds.IsBuiltInGroup(named.Group) {
			group = wrongGroup
		}
		if distance := resource + group; distance < bestDistance || distance == bestDistance && r.GroupResource().String() < best.String() {
			best, bestDistance = r.GroupResource(), distance
		}
	}
	if named.Resource == wildcard {
		best.Resource = wildcard
	}
	return best, bestDistance < tooFar
}

func resourceDistance(typed string, r catalog.Resource) int {
	if typed == wildcard || typed == r.Resource {
		return 0
	}
	// People write Leases, lease, cm, leases/status and leases.coordination.k8s.io.
	typed = strings.ToLower(strings.TrimSpace(typed))
	if end := strings.IndexAny(typed, "/."); end >= 0 {
		typed = typed[:end]
	}
	if typed == r.Resource || typed == r.Singular || typed == strings.ToLower(r.Kind) || slices.Contains(r.ShortNames, typed) {
		return 1
	}
	return 1 + typoDistance(typed, r.Resource)
}

func groupDistance(typed, group string) int {
	if typed == wildcard || typed == group {
		return 0
	}
	// People write coordination.k8s.io/v1, coordination, and core or v1 for "".
	typed, _, _ = strings.Cut(strings.ToLower(strings.TrimSpace(typed)), "/")
	if typed == group || typed != "" && strings.HasPrefix(group, typed+".") || group == "" && (typed == "core" || typed == "v1") {
		return 1
	}
	return typoDistance(typed, group)
}

func typoDistance(typed, name string) int {
	allowed := min(2, len(name)/3)
	if len(typed) > len(name)+allowed {
		return tooFar
	}
	if distance := levenshtein.ComputeDistance(typed, name); distance <= allowed {
		return distance
	}
	return tooFar
}

// impossible says why no resource could ever have a name, if that is so.
func impossible(named schema.GroupResource) string {
	switch {
	case named.Resource != wildcard && len(content.IsDNS1123Label(named.Resource)) > 0:
		return `write a lower-case plural with no group or subresource, or "*" alone`
	case named.Group != wildcard && named.Group != "" && len(content.IsDNS1123Subdomain(named.Group)) > 0:
		return `write a lower-case group with no version, or "*" alone`
	default:
		return ""
	}
}
