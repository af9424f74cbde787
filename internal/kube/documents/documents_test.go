package documents

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDecodeEdited(t *testing.T) {
	const a, b = `{"a":1}`, `{"b":2}`
	for name, test := range map[string]struct{ text, want, refusal string }{
		"YAML":                       {text: "---\na: 1\n---\n# nothing\n---\nb: 2\n", want: a + b},
		"CRLF":                       {text: "a: 1\r\n---\r\nb: 2\r\n", want: a + b},
		"JSON, as jq writes it":      {text: a + "\n" + b + "\n" + a + "\n", want: a + b + a},
		"JSON between separators":    {text: a + "\n---\n" + b, want: a + b},
		"an emoji, as Python has it": {text: `{"a":"\ud83d\ude00"}`, want: `{"a":"\ud83d\ude00"}`},
		"YAML that looks like JSON":  {text: "{a: 1}", want: a},
		"nothing":                    {text: "\n"},
		"a missing separator":        {text: "kind: A\nkind: B\n", refusal: "put a line of ---"},
		"two in flow style":          {text: "{a: 1}\n{b: 2}\n", refusal: "document start"},
		"JSON under a comment":       {text: "# mine\n" + a + "\n" + b, refusal: "document start"},
		"JSON that is cut short":     {text: a + b + `{"c"`, refusal: "unexpected EOF"},
		"lines that end in CR":       {text: "a: 1\r---\rb: 2\r", refusal: "only 1 of its 2 documents"},
	} {
		documents, err := DecodeEdited([]byte(test.text))
		if test.refusal != "" {
			require.ErrorContains(t, err, test.refusal, name)
			continue
		}
		require.NoError(t, err, name)
		assert.Equal(t, test.want, string(bytes.Join(documents, nil)), name)
	}
}
