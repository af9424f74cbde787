package policyset

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Change is one resource that appears or disappears in one context.
type Change struct {
	Context scope.Type `json:"context"`
	// Selector is set if the change is only for the projects that it matches.
	Selector string `json:"selector,omitempty"`
	Resource string `json:"resource"`
	Appears  bool   `json:"appears"`
	// Projects is how many projects see the change. It is known only with a server.
	Projects *int `json:"projects,omitempty"`
}

type viewPair struct{ before, after discovery.View }

// Diff returns what changes from one set to the other. With no projects, it describes
// the Project context by selector instead of counting.
func Diff(before, after Set, known []catalog.Resource, projects []labels.Set) []Change {
	resources := resourcesToCompare(known, slices.Concat(before.Policies, after.Policies))
	from, to := before.Resolver(), after.Resolver()
	changes := []Change{}
	for _, context := range []scope.Type{scope.Organization, scope.User} {
		s := scope.Scope{Type: context}
		changes = append(changes, viewPair{before: from.View(s, nil), after: to.View(s, nil)}.changes(context, resources)...)
	}
	if len(projects) > 0 {
		changes = append(changes, countedChanges(from, to, resources, projects)...)
	} else {
		changes = append(changes, changesBySelector(before, after, resources)...)
	}
	slices.SortStableFunc(changes, func(a, b Change) int {
		return cmp.Or(cmp.Compare(a.Context, b.Context), cmp.Compare(a.Selector, b.Selector), cmp.Compare(a.Resource, b.Resource))
	})
	return slices.Compact(changes)
}

// resourcesToCompare adds what the policies name but nothing serves, so that a diff
// with no server still speaks of custom resources.
func resourcesToCompare(known []catalog.Resource, policies []discovery.Policy) []schema.GroupVersionResource {
	resources := map[schema.GroupResource]schema.GroupVersionResource{}
	for _, r := range slices.Backward(known) {
		resources[r.GroupResource()] = r.GroupVersionResource
	}
	for _, policy := range policies {
		for _, rule := range policy.Spec.Rules {
			for _, resource := range rule.Resources {
				if named := (schema.GroupResource{Group: rule.Group, Resource: resource}); !slices.ContainsFunc(known, matcher(named)) {
					resources[named] = named.WithVersion("")
				}
			}
		}
	}
	return slices.Collect(maps.Values(resources))
}

func (p viewPair) changes(context scope.Type, resources []schema.GroupVersionResource) []Change {
	var changes []Change
	for _, resource := range resources {
		if shown := p.after.Shows(resource); shown != p.before.Shows(resource) {
			changes = append(changes, Change{Context: context, Resource: resource.GroupResource().String(), Appears: shown})
		}
	}
	return changes
}

func countedChanges(from, to *discovery.Resolver, resources []schema.GroupVersionResource, projects []labels.Set) []Change {
	pairs := map[viewPair]int{}
	for _, projectLabels := range projects {
		pairs[viewPair{before: from.View(anyProject, projectLabels), after: to.View(anyProject, projectLabels)}]++
	}
	counts := map[Change]int{}
	for pair, n := range pairs {
		for _, change := range pair.changes(scope.Project, resources) {
			counts[change] += n
		}
	}
	var changes []Change
	for change, n := range counts {
		change.Projects = &n
		changes = append(changes, change)
	}
	return changes
}

func changesBySelector(before, after Set, resources []schema.GroupVersionResource) []Change {
	general := viewPair{before: before.projectView(nil), after: after.projectView(nil)}.changes(scope.Project, resources)
	changes := slices.Clone(general)
	for _, policy := range slices.Concat(before.Policies, after.Policies) {
		selector := policy.Spec.ProjectSelector
		if selector == nil {
			continue
		}
		for _, change := range (viewPair{before: before.projectView(selector), after: after.projectView(selector)}).changes(scope.Project, resources) {
			if !slices.Contains(general, change) {
				change.Selector = metav1.FormatLabelSelector(selector)
				changes = append(changes, change)
			}
		}
	}
	return changes
}
