package projectcmd

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// deeds are in the order in which they are said. A change or a deletion can answer with the object, and so reads it too.
var deeds = []struct {
	word  string
	verbs []string
}{
	{word: "read", verbs: []string{"get", "list", "watch", "update", "patch", "delete", "deletecollection"}},
	{word: "create", verbs: []string{"create"}},
	{word: "change", verbs: []string{"update", "patch"}},
	{word: "delete", verbs: []string{"delete", "deletecollection"}},
}

// ability is one line of what a provider can do. Those of a lower rank matter more.
type ability struct {
	rank int
	text string
}

// inPlainWords says what rules allow: Secrets first, and then what could give their holder more.
func inPlainWords(rules []tenantplane.ProviderRule) (lines []string) {
	var all []ability
	for _, rule := range rules {
		all = append(all, abilitiesOf(rule)...)
	}
	slices.SortStableFunc(all, func(a, b ability) int { return cmp.Compare(a.rank, b.rank) })
	for _, one := range all {
		if line := "  - " + one.text; !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	if len(lines) == 0 {
		return []string{"  - nothing"}
	}
	return lines
}

func abilitiesOf(rule tenantplane.ProviderRule) (all []ability) {
	has := func(words []string, wanted ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return word == rbacv1.VerbAll || slices.Contains(wanted, word) })
	}
	covers := func(r schema.GroupResource) bool {
		return has(rule.APIGroups, r.Group) && has(rule.Resources, r.Resource)
	}
	if covers(kinds.Secrets) {
		all = append(all, ability{rank: 0, text: sentence(rule, "Secrets")})
	}
	if has(rule.APIGroups, "") && has(rule.Resources, "serviceaccounts/token", "*/token") && has(rule.Verbs, "create") {
		all = append(all, ability{rank: 1, text: "get tokens of the project's service accounts, and so do whatever those can, even after you disable it"})
	}
	if (covers(kinds.Roles) || covers(kinds.ClusterRoles)) && has(rule.Verbs, "bind", "escalate") {
		all = append(all, ability{rank: 1, text: "give anybody any role in the project, which they keep even after you disable it"})
	}
	for _, group := range rule.APIGroups {
		for _, resource := range rule.Resources {
			if group != "" || resource != kinds.Secrets.Resource {
				all = append(all, ability{rank: 2, text: sentence(rule, nounFor(group, resource))})
			}
		}
	}
	return all
}

func nounFor(group, named string) string {
	resource, subresource, isPart := strings.Cut(named, "/")
	noun := schema.GroupResource{Group: group, Resource: resource}.String()
	switch {
	case resource == rbacv1.ResourceAll && group == rbacv1.APIGroupAll:
		noun = "objects of every kind"
	case resource == rbacv1.ResourceAll:
		noun = "objects of every kind in " + cmp.Or(group, "the core group")
	case group == rbacv1.APIGroupAll:
		noun = resource + " in any group"
	}
	if isPart {
		return fmt.Sprintf("the %s of %s", subresource, noun)
	}
	return noun
}

func sentence(rule tenantplane.ProviderRule, noun string) string {
	var words []string
	others := slices.DeleteFunc(slices.Clone(rule.Verbs), func(verb string) bool { return verb == rbacv1.VerbAll })
	for _, deed := range deeds {
		if slices.ContainsFunc(rule.Verbs, func(verb string) bool { return verb == rbacv1.VerbAll || slices.Contains(deed.verbs, verb) }) {
			words = append(words, deed.word)
		}
		others = slices.DeleteFunc(others, func(verb string) bool { return slices.Contains(deed.verbs, verb) })
	}
	words = append(words, others...)
	text := words[len(words)-1]
	if len(words) > 1 {
		text = strings.Join(words[:len(words)-1], ", ") + " and " + text
	}
	var which []string
	if len(rule.ResourceNames) > 0 {
		which = append(which, "named "+strings.Join(rule.ResourceNames, " or "))
	}
	if rule.Selector != nil {
		which = append(which, "labelled "+metav1.FormatLabelSelector(rule.Selector))
	}
	if len(which) == 0 && !strings.HasPrefix(noun, "the ") {
		noun = "all " + noun
	}
	return strings.TrimSpace(text + " " + noun + " " + strings.Join(which, " and "))
}
