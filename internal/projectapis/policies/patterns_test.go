package policies

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
)

func verdictOnExpression(t *testing.T, expression string, compile func(*validating.Policy) validating.Validator) string {
	policy := &validating.Policy{}
	policy.Spec.Validations = []admissionv1.Validation{{Expression: expression, Message: "it is false"}}
	return verdictOf(t, policy, compile)
}

// The object's data.size is "3".
func TestAComputedPatternMeansWhatItDoesUpstream(t *testing.T) {
	for expression, want := range map[string]string{
		`'a3'.matches('^a' + object.data.size + '$')`:                                 "<nil>",
		`'b3'.matches('^a' + object.data.size)`:                                       "it is false",
		`matches('a3', object.data.size)`:                                             "<nil>",
		`'a33'.find(object.data.size + '+') == '33'`:                                  "<nil>",
		`'3a3a3'.findAll(object.data.size) == ['3', '3', '3']`:                        "<nil>",
		`'3a3a3'.findAll(object.data.size, 2).size() == 2`:                            "<nil>",
		`'a'.matches('(' + object.data.size)`:                                         "missing closing )",
		`'a'.matches(object.data.missing)`:                                            "no such key",
		`['a', 'b'].exists(registry, 'b.io/x'.matches('^' + registry + '[.]io/.*$'))`: "<nil>",
	} {
		t.Run(expression, func(t *testing.T) {
			t.Parallel()
			ours := verdictOnExpression(t, expression, compileValidating)
			assert.Contains(t, ours, want)
			assert.Equal(t, verdictOnExpression(t, expression, nil), ours)
		})
	}
}

func TestAComputedPatternIsBounded(t *testing.T) {
	long := "'" + strings.Repeat("a", 20_000) + "'"
	for name, test := range map[string]struct{ expression, refusal string }{
		"a long one":                 {expression: `''.matches(object.data.size + '` + strings.Repeat("x", 1000) + `')`, refusal: "has 1001 bytes"},
		"one that grows":             {expression: `''.matches('(' + object.data.size + 'abcdefghi){1000}')`, refusal: "the limit is 5000"},
		"with a leading dot":         {expression: `.matches('', '(' + object.data.size + 'abcdefghi){1000}')`, refusal: "the limit is 5000"},
		"one that is slow on a text": {expression: long + `.find(object.data.size + 'a{1000}') == ''`, refusal: "too costly for a text of 20000 bytes"},
		"one that starts over":       {expression: long + `.findAll('a*b|a|' + object.data.size) == []`, refusal: "too costly"},
		"many calls":                 {expression: `[1, 2, 3, 4, 5, 6, 7, 8].all(i, !` + long + `.matches(object.data.size + 'a{100}'))`, refusal: "cost limit exceeded"},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Contains(t, verdictOnExpression(t, test.expression, compileValidating), test.refusal)
		})
	}
}
