// Package policyset judges a set of policies as a whole: what is wrong with it, which
// rules have no effect, and what a change to it would do.
package policyset

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Path is where the platform serves its Set, as JSON. The API alone lacks the policy files.
const Path = "/discovery-policy"

// The limits on a whole set. Each view costs a rendering of each document that is asked for.
const (
	maxPolicies = 1000
	maxViews    = 1024
)

// Set is everything that the operator has said about discovery.
type Set struct {
	Policies   []discovery.Policy    `json:"policies"`
	Extensions []discovery.Extension `json:"extensions"`
	// Filtering is false if the DiscoveryContextFilter gate is off.
	Filtering bool `json:"filtering"`
}

// Resolver compiles the set.
func (s Set) Resolver() *discovery.Resolver { return discovery.NewResolver(s.Policies, s.Extensions) }

// Without returns the set less the policies that have the same names as these.
func (s Set) Without(policies ...discovery.Policy) Set {
	s.Policies = slices.DeleteFunc(slices.Clone(s.Policies), func(p discovery.Policy) bool {
		return slices.ContainsFunc(policies, func(other discovery.Policy) bool { return other.Name == p.Name })
	})
	return s
}

// With returns the set with these policies in place of those of the same names.
func (s Set) With(policies ...discovery.Policy) Set {
	s = s.Without(policies...)
	s.Policies = append(s.Policies, policies...)
	return s
}

// projectView returns the view of a project that selector matches, and no other selector does.
func (s Set) projectView(selector *metav1.LabelSelector) discovery.View {
	var applying []discovery.Policy
	for _, policy := range s.Policies {
		switch own := policy.Spec.ProjectSelector; {
		case own == nil, len(own.MatchLabels)+len(own.MatchExpressions) == 0:
			applying = append(applying, policy)
		case selector != nil && metav1.FormatLabelSelector(own) == metav1.FormatLabelSelector(selector):
			policy.DiscoveryContextPolicy = policy.DeepCopy()
			policy.Spec.ProjectSelector = &metav1.LabelSelector{}
			applying = append(applying, policy)
		}
	}
	return discovery.NewResolver(applying, s.Extensions).View(anyProject, nil)
}

// A view does not depend on the project's name.
var anyProject = scope.ForProject("any")

// SelectsOn reports whether any policy's selector reads a label.
func (s Set) SelectsOn(label string) bool {
	return slices.ContainsFunc(s.Policies, func(policy discovery.Policy) bool {
		selector := cmp.Or(policy.Spec.ProjectSelector, &metav1.LabelSelector{})
		_, matched := selector.MatchLabels[label]
		return matched || slices.ContainsFunc(selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool { return r.Key == label })
	})
}

// CheckLimits refuses a set with too many policies, or one that splits the projects
// into too many views. It asks for the projects' labels only if that is possible.
//
// It counts by the labels that only operators can ever have set. A tenant may have set any other
// before a policy came to select on it, and must not be able to use up the views that way.
func (s Set) CheckLimits(projects func() []labels.Set) error {
	if len(s.Policies) > maxPolicies {
		return fmt.Errorf("there would be %d discovery policies, and the limit is %d", len(s.Policies), maxPolicies)
	}
	possible := 2 // The shipped policy has one selector.
	for _, policy := range s.Policies {
		if policy.Spec.ProjectSelector != nil {
			possible = min(2*possible, maxViews+1)
		}
	}
	if possible <= maxViews {
		return nil
	}
	resolver, views := s.Resolver(), map[discovery.View]bool{}
	for _, projectLabels := range projects() {
		views[resolver.View(anyProject, operatorsLabels(projectLabels))] = true
		if len(views) > maxViews {
			return fmt.Errorf("the policies' selectors would split the projects into more than %d distinct views: use fewer combinations of labels", maxViews)
		}
	}
	return nil
}

func operatorsLabels(all labels.Set) labels.Set {
	own := maps.Clone(all)
	maps.DeleteFunc(own, func(key, _ string) bool {
		return !strings.HasPrefix(key, tenants.ReservedPrefix) && key != resourcemanager.OrganizationLabel
	})
	return own
}
