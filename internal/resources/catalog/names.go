package catalog

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Named returns the resources that a user may mean by a name, as kubectl reads it: a plural, a singular, a kind or a short name,
// and perhaps a version and a group. A name that the core group has means that one alone.
func Named(typed string, known []Resource) (meant []schema.GroupResource) {
	name, qualifier, _ := strings.Cut(strings.ToLower(strings.TrimSpace(typed)), ".")
	// Each way of reading it counts only if those before it find nothing.
	for _, matches := range []func(Resource) bool{
		func(r Resource) bool {
			return r.Resource == name || r.Singular == name || strings.ToLower(r.Kind) == name
		},
		func(r Resource) bool { return slices.Contains(r.ShortNames, name) },
	} {
		for _, inGroup := range []func(Resource) bool{
			func(r Resource) bool { return qualifier == r.Group || qualifier == r.Version+"."+r.Group },
			func(r Resource) bool { return qualifier == "" || strings.HasPrefix(r.Group, qualifier+".") },
		} {
			for _, r := range known {
				if matches(r) && inGroup(r) && !slices.Contains(meant, r.GroupResource()) {
					meant = append(meant, r.GroupResource())
				}
			}
			if len(meant) > 0 {
				return meant
			}
		}
	}
	return nil
}
