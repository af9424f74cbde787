package policyset

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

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
	// Version is set if the resource's other versions do not change with it.
	Version string `json:"version,omitempty"`
	Appears bool   `json:"appears"`
	// Projects is how many projects see the change. It is known only with a server.
	Projects *int `json:"projects,omitempty"`
}

// otherVersions stands for those that no rule names.
const otherVersions = "other versions"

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
		return cmp.Or(cmp.Compare(a.Context, b.Context), cmp.Compare(a.Selector, b.Selector), cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Version, b.Version))
	})
	return slices.Compact(changes)
}

// versionsByResource has an empty version for those that no rule names, of a resource that nothing serves.
type versionsByResource map[schema.GroupResource]sets.Set[string]

// resourcesToCompare adds what the policies name but nothing serves, so that a diff speaks of
// custom resources with no server, and of a version that has yet to be added.
func resourcesToCompare(known []catalog.Resource, policies []discovery.Policy) versionsByResource {
	resources := versionsByResource{}
	for _, r := range known {
		resources[r.GroupResource()] = sets.New(r.Version).Union(resources[r.GroupResource()])
	}
	for _, policy := range policies {
		for _, rule := range policy.Spec.Rules {
			for _, resource := range rule.Resources {
				named := schema.GroupResource{Group: rule.Group, Resource: resource}
				if !slices.ContainsFunc(known, matcher(named)) {
					resources[named] = sets.New("").Union(resources[named])
				}
				if resources[named] != nil {
					resources[named].Insert(rule.OnlyVersions()...)
				}
			}
		}
	}
	return resources
}

func (p viewPair) changes(context scope.Type, resources versionsByResource) (changes []Change) {
	for resource, versions := range resources {
		var changed []Change
		for version := range versions {
			if shown := p.after.Shows(resource.WithVersion(version)); shown != p.before.Shows(resource.WithVersion(version)) {
				changed = append(changed, Change{Context: context, Resource: resource.String(), Version: cmp.Or(version, otherVersions), Appears: shown})
			}
		}
		if len(changed) == len(versions) && !slices.ContainsFunc(changed, func(c Change) bool { return c.Appears != changed[0].Appears }) {
			changed = []Change{{Context: context, Resource: resource.String(), Appears: changed[0].Appears}}
		}
		changes = append(changes, changed...)
	}
	return changes
}

func countedChanges(from, to *discovery.Resolver, resources versionsByResource, projects []labels.Set) []Change {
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

func changesBySelector(before, after Set, resources versionsByResource) []Change {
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
