package providers

import (
	"cmp"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/component-helpers/auth/rbac/validation"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac"

	"github.com/tenantplane/tenantplane/internal/storage/objects"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// selectorsFor returns those of the rules that allow a request.
func selectorsFor(asked authorizer.Attributes, rules []tenantplane.ProviderRule) (selectors []labels.Selector) {
	for _, rule := range rules {
		if rbac.RuleAllows(asked, new(rule.PolicyRule())) {
			selectors = append(selectors, selectorOf(rule.Selector))
		}
	}
	return selectors
}

// sightOf returns the objects on which both what a provider asks for and what a project has accepted allow a request.
func sightOf(asked authorizer.Attributes, wanted, accepted []tenantplane.ProviderRule) (sight objects.Sight) {
	ofProject := selectorsFor(asked, accepted)
	for _, ofProvider := range selectorsFor(asked, wanted) {
		for _, other := range ofProject {
			if both, isPossible := allOf(ofProvider, other); isPossible {
				sight = append(sight, both)
			}
		}
	}
	if sight.IsWhole() {
		return objects.Sight{labels.Everything()}
	}
	slices.SortFunc(sight, func(a, b labels.Selector) int { return cmp.Compare(a.String(), b.String()) })
	return slices.CompactFunc(sight, func(a, b labels.Selector) bool { return a.String() == b.String() })
}

func allOf(a, b labels.Selector) (both labels.Selector, isPossible bool) {
	_, isFirstPossible := a.Requirements()
	more, isSecondPossible := b.Requirements()
	if a.String() != b.String() {
		a = a.Add(more...)
	}
	return a, isFirstPossible && isSecondPossible
}

// beyond returns the rules that go beyond some others.
func beyond(rules, others []tenantplane.ProviderRule) (more []tenantplane.ProviderRule) {
	for _, rule := range rules {
		if slices.ContainsFunc(others, func(other tenantplane.ProviderRule) bool { return equality.Semantic.DeepEqual(rule, other) }) {
			continue
		}
		var asWide []rbacv1.PolicyRule
		for _, other := range others {
			if selector := selectorOf(other.Selector); selector.Empty() || selector.String() == selectorOf(rule.Selector).String() {
				asWide = append(asWide, other.PolicyRule())
			}
		}
		if isCovered, _ := validation.Covers(asWide, []rbacv1.PolicyRule{rule.PolicyRule()}); !isCovered {
			more = append(more, rule)
		}
	}
	return more
}

func policyRulesOf(rules []tenantplane.ProviderRule) (plain []rbacv1.PolicyRule) {
	for _, rule := range rules {
		plain = append(plain, rule.PolicyRule())
	}
	return plain
}

// inCommon returns what two rules both allow, leaving their selectors aside.
func inCommon(a, b tenantplane.ProviderRule) (both rbacv1.PolicyRule, isAnything bool) {
	isAll := func(words []string) bool { return slices.Contains(words, rbacv1.VerbAll) }
	shared := func(a, b []string, isAll func([]string) bool) []string {
		switch {
		case isAll(a):
			return b
		case isAll(b):
			return a
		default:
			return slices.DeleteFunc(slices.Clone(a), func(word string) bool { return !slices.Contains(b, word) })
		}
	}
	both = rbacv1.PolicyRule{
		APIGroups: shared(a.APIGroups, b.APIGroups, isAll), Resources: shared(a.Resources, b.Resources, isAll), Verbs: shared(a.Verbs, b.Verbs, isAll),
		ResourceNames: shared(a.ResourceNames, b.ResourceNames, func(names []string) bool { return len(names) == 0 }),
	}
	hasNames := len(both.ResourceNames) > 0 || len(a.ResourceNames)+len(b.ResourceNames) == 0
	return both, hasNames && len(both.APIGroups) > 0 && len(both.Resources) > 0 && len(both.Verbs) > 0
}

// wholeRules returns what two sets of rules both allow on every object, and reports whether they allow more on some.
func wholeRules(wanted, accepted []tenantplane.ProviderRule) (rules []rbacv1.PolicyRule, hasMore bool) {
	for _, one := range wanted {
		for _, other := range accepted {
			switch both, isAnything := inCommon(one, other); {
			case isAnything && one.Selector == nil && other.Selector == nil:
				rules = append(rules, both)
			case isAnything:
				hasMore = true
			}
		}
	}
	return rules, hasMore
}
