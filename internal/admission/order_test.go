package admission

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
)

func TestTheOrderOfSteps(t *testing.T) {
	chain := NewChain(Dependencies{}, Plugins{})
	var names []string
	for _, step := range chain.Mutating {
		names = append(names, "mutate "+step.Name)
	}
	for _, step := range chain.Validating {
		names = append(names, "validate "+step.Name)
	}
	require.Len(t, sets.New(names...), len(names), "each step needs a name of its own")
	assert.Equal(t, "mutate turn", names[0], "a write yields between its managed fields and its policies")
	assert.Equal(t, "mutate project's policies", names[1], "what a tenant's policy writes is judged as the tenant's own input")
	assert.Equal(t, "mutate platform's", names[len(chain.Mutating)-2], "the platform may set what a tenant may not, and has the last word on what is stored")
	assert.Equal(t, []string{"validate platform's", "validate project's policies", "validate unstamp", "validate sign-up", "validate dry run"}, names[len(names)-5:],
		"no webhook is called for a write that we refuse, and a dry run meets the limits last, as a real write does")

	for _, rule := range []struct{ first, later, because string }{
		{first: "mutate suspended", later: "mutate project's definitions", because: "a suspended project compiles nothing"},
		{first: "mutate tenant", later: "mutate protection", because: "it puts back the annotations that a replaced manifest lacks"},
		{first: "mutate project's policies", later: "mutate stamp", because: "a tenant's policy must not tell a webhook that an object is another's"},
		{first: "mutate platform's", later: "mutate unstamp", because: "a dry run's answer has no stamp, as a real one has none"},
		{first: "validate stamp", later: "validate platform's", because: "a mutating webhook may have changed it"},
		{first: "mutate tenant", later: "mutate sign-up", because: "the plan's label is one that the caller may not set"},
		{first: "validate platform's", later: "validate sign-up", because: "a sign-up that is refused must not count"},
		{first: "validate putback", later: "validate depth", because: "every check must see the object as it will be stored"},
		{first: "mutate size of roles", later: "validate depth", because: "upstream's escalation check, which multiplies rules out, comes between the lists"},
		{first: "validate tenant", later: "validate held names", because: "a name must be valid before it is looked up"},
	} {
		require.Contains(t, names, rule.first)
		assert.Less(t, slices.Index(names, rule.first), slices.Index(names, rule.later), "%q must come before %q: %s", rule.first, rule.later, rule.because)
	}
}
