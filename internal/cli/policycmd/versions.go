package policycmd

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyset"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/pkg/discovery"
)

// resolve takes a name as kubectl does.
func (w *world) resolve(name string) (schema.GroupVersionResource, error) {
	named := schema.ParseGroupResource(strings.ToLower(name))
	matches := catalog.Named(name, w.resources)
	switch meant, nearMiss := policyset.Suggest(schema.GroupResource{Group: cmp.Or(named.Group, "*"), Resource: named.Resource}, w.resources); {
	case len(matches) == 1:
		preferred := slices.IndexFunc(w.resources, func(r catalog.Resource) bool { return r.GroupResource() == matches[0] })
		return w.resources[preferred].GroupVersionResource, nil
	case len(matches) > 1:
		return named.WithVersion(""), fmt.Errorf("%q could be %s or %s: add the group", name, matches[0], matches[1])
	case nearMiss:
		return named.WithVersion(""), fmt.Errorf("there is no resource %q; did you mean %s?", name, meant)
	case w.client == nil && named.Group != "":
		return named.WithVersion(""), nil // With no server, a custom resource is taken on trust.
	default:
		return named.WithVersion(""), fmt.Errorf("there is no resource %q; write a custom one as PLURAL.GROUP", name)
	}
}

// versionsOf returns the versions of a resource that a question is about, the best first. Its name may have one, as in widgets.v2.example.com.
func (w *world) versionsOf(name, version string) (versions []schema.GroupVersionResource, _ error) {
	if full, _ := schema.ParseResourceArg(name); full != nil && usualVersion.MatchString(full.Version) {
		name, version = full.GroupResource().String(), cmp.Or(version, full.Version)
	}
	resource, err := w.resolve(name)
	if version != "" || resource.Version == "" || err != nil {
		return []schema.GroupVersionResource{resource.GroupResource().WithVersion(version)}, err
	}
	for _, r := range w.resources {
		if r.GroupResource() == resource.GroupResource() {
			versions = append(versions, r.GroupVersionResource)
		}
	}
	return versions, nil
}

var usualVersion = regexp.MustCompile(`^v\d+((alpha|beta)\d+)?$`)

// explainBest explains the first version that is shown, or else the first. If any is shown, it names those that are not.
func explainBest(view discovery.View, versions []schema.GroupVersionResource) (best schema.GroupVersionResource, _ discovery.Verdict, hidden []string) {
	best = versions[max(0, slices.IndexFunc(versions, view.Shows))]
	for _, other := range versions {
		if view.Shows(best) && !view.Shows(other) {
			hidden = append(hidden, other.Version)
		}
	}
	return best, view.Explain(best), hidden
}
