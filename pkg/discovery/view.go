package discovery

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// View is the decisions for one context and one set of matching selectors. Tenants
// that are shown the same things by the same Resolver have views that are ==.
// Only Resolver.View makes a usable one.
type View struct {
	resolver *Resolver
	scope    kinds.Context // Nameless, unless it is all projects.
	matched  string        // '1' at the index of each selector that matches.
	only     string        // If set, each resource that may be shown, between line breaks.
	without  string        // Each group that is never shown, between line breaks.
}

// Key tells apart the views of one Resolver.
func (v View) Key() string {
	return v.scope.Key() + v.matched + v.only + " " + v.without
}

// Only returns a view that shows no more than these resources, in which "*" stands for any group or resource.
func (v View) Only(resources []schema.GroupResource) View {
	names := make([]string, len(resources))
	for i, resource := range resources {
		names[i] = resource.Group + "/" + resource.Resource
	}
	slices.Sort(names)
	v.only = "\n" + strings.Join(slices.Compact(names), "\n") + "\n"
	return v
}

// Without returns a view that shows nothing of some groups, whatever policy says.
func (v View) Without(groups []string) View {
	if len(groups) > 0 {
		v.without = "\n" + strings.Join(slices.Sorted(slices.Values(groups)), "\n") + "\n"
	}
	return v
}

// ShowsEverything is true at the platform, unless Only or Without has narrowed the view.
func (v View) ShowsEverything() bool {
	return v.scope.Type == scope.Platform && v.only == "" && v.without == ""
}

// mayShow takes a resource's name and a line break, or nothing to ask about any resource of the group.
func (v View) mayShow(group, resourceLine string) bool {
	has := func(group, resourceLine string) bool { return strings.Contains(v.only, "\n"+group+"/"+resourceLine) }
	return v.only == "" || has(group, resourceLine) || has(wildcard, resourceLine) || has(group, wildcard+"\n") || has(wildcard, wildcard+"\n")
}

// Verdict explains whether a view shows a resource.
type Verdict struct {
	Visible bool `json:"visible"`
	// Served is false if the context does not have the resource at all, whatever policy says.
	Served bool `json:"served"`
	// Rules speak of the resource. The first decides, and overrules the rest.
	Rules []Rule `json:"rules"`
}

// Shows reports whether the view shows one version of a resource, and so its subresources. An empty version is one that no rule names.
func (v View) Shows(resource schema.GroupVersionResource) bool {
	return v.serves(resource) && v.policyShows(resource)
}

// Explain is Shows with its reasons.
func (v View) Explain(resource schema.GroupVersionResource) Verdict {
	verdict := Verdict{Visible: v.Shows(resource), Served: v.serves(resource), Rules: []Rule{}}
	v.eachRule(resource, func(rule *Rule) { verdict.Rules = append(verdict.Rules, *rule) })
	slices.SortFunc(verdict.Rules, func(a, b Rule) int { return cmp.Compare(a.rank, b.rank) })
	return verdict
}

func (v View) serves(resource schema.GroupVersionResource) bool {
	return v.servesVersion(resource.GroupVersion()) && v.scope.Serves(resource.GroupResource()) && (v.only == "" || v.mayShow(resource.Group, resource.Resource+"\n"))
}

func (v View) servesVersion(gv schema.GroupVersion) bool {
	isLeftOut := v.without != "" && strings.Contains(v.without, "\n"+gv.Group+"\n")
	return !isLeftOut && (!v.scope.IsAllProjects() || !v.resolver.remote[gv])
}

func (v View) policyShows(resource schema.GroupVersionResource) bool {
	var decider *Rule
	v.eachRule(resource, func(rule *Rule) {
		if decider == nil || rule.rank < decider.rank {
			decider = rule
		}
	})
	return decider == nil || slices.Contains(decider.Contexts, v.scope.Type)
}

// eachRule visits the rules that speak of a resource. None does at the platform, nor
// across all projects, where an operator must find whatever any project may hold.
func (v View) eachRule(resource schema.GroupVersionResource, visit func(*Rule)) {
	if v.scope.Type == scope.Platform || v.scope.IsAllProjects() {
		return
	}
	for _, group := range [...]string{resource.Group, wildcard} {
		for _, name := range [...]string{resource.Resource, wildcard} {
			for _, rule := range v.resolver.rules[schema.GroupResource{Group: group, Resource: name}] {
				selected := rule.selector == noSelector || v.matched != "" && v.matched[rule.selector] == '1'
				if selected && (len(rule.Versions) == 0 || slices.Contains(rule.Versions, resource.Version)) {
					visit(rule)
				}
			}
		}
	}
}

// hidesWholly reports whether the view would hide any resource that gv might hold. It
// needs no list of resources, so it also judges a dead backend.
func (v View) hidesWholly(gv schema.GroupVersion) bool {
	if !v.servesVersion(gv) || !v.scope.ServesGroup(gv.Group) || !v.mayShow(gv.Group, "") {
		return true
	}
	// No rule names the empty resource, so it stands for all that only wildcards reach.
	if v.policyShows(gv.WithResource("")) {
		return false
	}
	for named := range v.resolver.rules {
		if (named.Group == gv.Group || named.Group == wildcard) && v.policyShows(gv.WithResource(named.Resource)) {
			return false
		}
	}
	return true
}

// hidesGroupWholly is hidesWholly for a group whose versions are not known.
func (v View) hidesGroupWholly(group string) bool {
	versions := slices.Concat([]string{""}, v.resolver.versions[group], v.resolver.versions[wildcard])
	return !slices.ContainsFunc(versions, func(version string) bool { return !v.hidesWholly(schema.GroupVersion{Group: group, Version: version}) })
}
