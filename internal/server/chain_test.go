package server

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
)

// mustPrecede says that one step comes before others, and why.
type mustPrecede struct {
	first   string
	later   []string
	because string
}

func TestTheOrderOfSteps(t *testing.T) {
	var names []string
	for _, step := range (&assembly{}).steps(nil) {
		names = append(names, step.Name)
	}
	toBackends := []string{"backend's tenant", "backend protection", "backend writes", "backend read cache", "backend sweeps", "backend failures", "backend pause"}
	rules := []mustPrecede{
		{first: "hand over", later: []string{"stack"}, because: "a watch keeps the stack of whatever comes before"},
		{first: "upstream", later: []string{"keep watch"}, because: "only then is it known whether the request is audited"},
		{first: "stack", later: []string{"connections"}, because: "a stack is cheapest to grow while it is empty"},
		{first: "connections", later: []string{"scope"}, because: "a URL is bounded before anything parses or logs it"},
		{first: "flat route", later: []string{"scope"}, because: "the rest sees a project's own URL"},
		{first: "answer", later: []string{"flat answer"}, because: "what that holds back is still sent under the stall timeout"},
		{first: "flat answer", later: []string{"upstream"}, because: "upstream's refusals name the namespace, and its audit log must get the real one"},
		{first: "upstream", later: []string{"flat discovery", "empty kind's charge"}, because: "they are only for the provider's subjects"},
		{first: "empty kind's charge", later: []string{"empty kind"}, because: "its watch counts as any other"},
		{first: "empty kind", later: []string{"guard"}, because: "the guard knows no such kind"},
		{first: "charge", later: []string{"flat write"}, because: "a body is bounded and paid for before it is decoded"},
		{first: "charge", later: []string{"use"}, because: "a request that is refused keeps nothing in memory"},
		{first: "use", later: []string{"project APIs", "paging"}, because: "their limits need the sizes"},
		{first: "flat write", later: []string{"paging"}, because: "a selector is translated once, and not for each page"},
		{first: "scope", later: []string{"gate", "state", "upstream"}, because: "the rest sees a scope, and an ordinary Kubernetes path"},
		{first: "gate", later: []string{"upstream"}, because: "nobody signs in or is authorized on stale grants"},
		{first: "state", later: []string{"gate", "answer"}, because: "they end a request through its state, and the budgets go there"},
		{first: "answer", later: []string{"no audit"}, because: "it opens the audit context"},
		{first: "no audit", later: []string{"upstream"}, because: "annotations begin with signing in"},
		{first: "answer", later: []string{"upstream"}, because: "it replaces upstream's own refusals, and outlasts its timeout"},
		{first: "upstream", later: []string{"strangers"}, because: "everything later needs the caller, after impersonation, and authorized"},
		{first: "strangers", later: []string{"guard"}, because: "the guard would tell a stranger whether the tenant exists"},
		{first: "activity", later: []string{"guard"}, because: "it notes the guard's refusals too"},
		{first: "upstream", later: []string{"activity"}, because: "only an authorized request is a read of Secrets"},
		{first: "guard", later: []string{"same tenant", "charge", "streams"}, because: "it finds the tenant and the resource"},
		{first: "same tenant", later: []string{"charge"}, because: "an earlier tenant's member must not spend a later one's budgets"},
		{first: "charge", later: []string{"streams", "paging", "project APIs", "typed plans"}, because: "a body is paid for before it is read, and a watch before it is open"},
		{first: "streams", later: append([]string{"project APIs"}, toBackends...), because: "it must be able to end any watch"},
		{first: "paging", later: []string{"project APIs", "project column"}, because: "it runs them again for each page"},
		{first: "project APIs", later: append([]string{"discovery filter"}, toBackends...), because: "those share work between projects, or know the platform's groups"},
		{first: "discovery filter", later: []string{"backend failures", "backend pause"}, because: "it asks backends for their discovery through them"},
		{first: "backend's tenant", later: []string{"backend protection", "backend writes", "backend read cache"}, because: "those read what a backend holds for the tenant's name"},
		{first: "backend protection", later: []string{"backend read cache", "backend sweeps"}, because: "a delete that is refused empties no cache and starts no sweep"},
		{first: "backend writes", later: []string{"backend read cache"}, because: "a write that is refused empties no cache"},
		{first: "backend read cache", later: []string{"backend pause"}, because: "an answer from memory takes a turn"},
		{first: "guard", later: []string{"shipped CRDs", "issuer"}, because: "only a request that is served is rewritten"},
		{first: "strangers", later: []string{"meter"}, because: "a tenant is not billed for what a stranger sends"},
		{first: "meter", later: []string{"guard", "charge"}, because: "it counts what they refuse too"},
		{first: "paging", later: []string{"plan column"}, because: "each page is a table of its own"},
	}
	placed := sets.New[string]()
	for _, rule := range rules {
		require.Contains(t, names, rule.first)
		for _, later := range rule.later {
			assert.Less(t, slices.Index(names, rule.first), slices.Index(names, later), "%q must come before %q: %s", rule.first, later, rule.because)
		}
		placed.Insert(rule.first).Insert(rule.later...)
	}
	assert.ElementsMatch(t, names, sets.List(placed), "each step needs a rule that says where it goes")
}
