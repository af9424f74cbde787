package flatname

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAFlatNameIsCut(t *testing.T) {
	suffix := WithChecksum(TagOf("web") + strings.Repeat("a", ProofLength+SealLength))
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	lookalike := "web--" + strings.Repeat("a", SuffixLength)
	for text, want := range map[string]string{
		"in web--" + suffix + "/x and db--" + suffix: "in web/x and db",
		"WEB--" + strings.ToUpper(suffix):            "WEB",
		encode("db.web--" + suffix + ".svc"):         encode("db.web.svc"),
		encode(encode("web--" + suffix)):             encode(encode("web")),
		lookalike:                                    lookalike,
		encode(lookalike) + "\n":                     encode(lookalike) + "\n",
		"web-" + suffix:                              "web-" + suffix,
	} {
		assert.Equal(t, want, Cut(text, func(found string) bool { return found == suffix }))
		assert.Equal(t, text, Cut(text, func(string) bool { return false }))
		assert.Equal(t, text != want, slices.Contains(SuffixesIn(text), suffix), text)
	}
}
