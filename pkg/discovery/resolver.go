package discovery

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyfile"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const wildcard = "*"

// Extension is a CRD, or else an APIService, as policy sees it.
type Extension struct {
	Group string `json:"group"`
	// Resource is set for a CRD, and Version for an APIService.
	Resource string `json:"resource,omitempty"`
	Version  string `json:"version,omitempty"`
	// ParentContexts is the value of the parent-contexts annotation.
	ParentContexts string `json:"parentContexts,omitempty"`
	// Remote is true for an APIService that a backend serves.
	Remote bool `json:"remote,omitempty"`
}

// Origin is the kind of place that a rule comes from. Earlier ones take precedence.
type Origin string

// The origins.
const (
	FromOperator   Origin = "Operator"
	FromCRD        Origin = "CustomResourceDefinition"
	FromAPIService Origin = "APIService"
	FromShipped    Origin = "Shipped"
)

// Rule is what one policy rule, or one annotation, says about one resource name.
type Rule struct {
	Origin Origin `json:"origin"`
	// Name is that of the policy, or of the annotated object.
	Name string `json:"name"`
	// File is empty for an API object.
	File string `json:"file,omitempty"`
	// Index is the rule's place in spec.rules.
	Index    int    `json:"index"`
	Group    string `json:"group"`
	Resource string `json:"resource"`
	// Versions is empty for a rule about all of them.
	Versions []string     `json:"versions,omitempty"`
	Contexts []scope.Type `json:"contexts"`

	selector int // Index into Resolver.selectors, or noSelector.
	rank     int
}

const noSelector = -1

// String says where the rule is written.
func (r Rule) String() string {
	if r.Origin == FromCRD || r.Origin == FromAPIService {
		return fmt.Sprintf("the parent-contexts annotation on %s %s", r.Origin, r.Name)
	}
	source := cmp.Or(r.File, "API object")
	if r.Origin == FromShipped {
		source = "shipped"
	}
	return fmt.Sprintf("spec.rules[%d] of policy %s (%s)", r.Index, r.Name, source)
}

// Resolver holds every rule in order of precedence. It never changes.
type Resolver struct {
	// rules is keyed by what a rule names, wildcards included.
	rules     map[schema.GroupResource][]*Rule
	selectors []labels.Selector
	remote    map[schema.GroupVersion]bool
	// versions has those that rules name, by the group that they name.
	versions map[string][]string
}

// NewResolver combines the operator's policies with annotations and the shipped policy.
// The order of its arguments does not matter. A policy whose selector is invalid, which Load
// and the server both refuse, holds in no project.
func NewResolver(policies []Policy, extensions []Extension) *Resolver {
	r := &Resolver{rules: map[schema.GroupResource][]*Rule{}, remote: map[schema.GroupVersion]bool{}, versions: map[string][]string{}}
	var rules []*Rule
	for _, policy := range shippedPolicies() {
		rules = append(rules, r.rulesOf(policy, FromShipped)...)
	}
	for _, policy := range policies {
		rules = append(rules, r.rulesOf(policy, FromOperator)...)
	}
	for _, extension := range extensions {
		if extension.Remote {
			r.remote[schema.GroupVersion{Group: extension.Group, Version: extension.Version}] = true
		}
		if contexts := policyfile.ParseParentContexts(extension.ParentContexts); !contexts.IsEmpty() {
			rules = append(rules, annotationRule(extension, contexts.Visible()))
		}
	}
	slices.SortFunc(rules, byPrecedence)
	for rank, rule := range rules {
		rule.rank = rank
		named := schema.GroupResource{Group: rule.Group, Resource: rule.Resource}
		r.rules[named] = append(r.rules[named], rule)
		for _, version := range rule.Versions {
			if !slices.Contains(r.versions[rule.Group], version) {
				r.versions[rule.Group] = append(r.versions[rule.Group], version)
			}
		}
	}
	return r
}

func (r *Resolver) rulesOf(policy Policy, origin Origin) []*Rule {
	selector := noSelector
	if policy.Spec.ProjectSelector != nil {
		parsed, err := metav1.LabelSelectorAsSelector(policy.Spec.ProjectSelector)
		if err != nil {
			return nil
		}
		selector = slices.IndexFunc(r.selectors, func(s labels.Selector) bool { return s.String() == parsed.String() })
		if selector < 0 {
			selector, r.selectors = len(r.selectors), append(r.selectors, parsed)
		}
	}
	var rules []*Rule
	for index, rule := range policy.Spec.Rules {
		for _, resource := range slices.Compact(slices.Sorted(slices.Values(rule.Resources))) {
			rules = append(rules, &Rule{
				Origin: origin, Name: policy.Name, File: policy.File, Index: index,
				Group: rule.Group, Resource: resource, Versions: rule.OnlyVersions(), Contexts: rule.Contexts, selector: selector,
			})
		}
	}
	return rules
}

func annotationRule(extension Extension, contexts []scope.Type) *Rule {
	rule := &Rule{Group: extension.Group, Contexts: contexts, selector: noSelector}
	if extension.Resource != "" {
		rule.Origin, rule.Name, rule.Resource = FromCRD, extension.Resource+"."+extension.Group, extension.Resource
	} else {
		rule.Origin, rule.Name, rule.Resource = FromAPIService, extension.Version+"."+extension.Group, wildcard
		rule.Versions = []string{extension.Version}
	}
	return rule
}

func byPrecedence(a, b *Rule) int {
	origins := []Origin{FromOperator, FromCRD, FromAPIService, FromShipped}
	return cmp.Or(
		cmp.Compare(slices.Index(origins, a.Origin), slices.Index(origins, b.Origin)),
		cmp.Compare(count(a.selector == noSelector), count(b.selector == noSelector)),
		cmp.Compare(a.wildcards(), b.wildcards()),
		cmp.Compare(count(len(a.Versions) == 0), count(len(b.Versions) == 0)),
		cmp.Compare(a.Name, b.Name),
		cmp.Compare(count(a.File == ""), count(b.File == "")),
		cmp.Compare(a.Index, b.Index),
	)
}

// wildcards counts one for a rule that names no versions.
func (r *Rule) wildcards() int {
	return count(r.Group == wildcard, r.Resource == wildcard, len(r.Versions) == 0)
}

func count(conditions ...bool) (n int) {
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}

// View returns what a tenant is shown. Only a project's labels matter.
func (r *Resolver) View(s scope.Scope, projectLabels map[string]string) View {
	view := View{resolver: r, scope: kinds.ContextOf(scope.Scope{Type: s.Type}, projectLabels)}
	if s.IsAllProjects() {
		view.scope.Scope = s
	}
	if s.IsProject() {
		matched := make([]byte, len(r.selectors))
		for i, selector := range r.selectors {
			matched[i] = '0' + byte(count(selector.Matches(labels.Set(projectLabels))))
		}
		view.matched = string(matched)
	}
	return view
}
