package router

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantplane/tenantplane/internal/projectapis"
)

func TestCheckDefaults(t *testing.T) {
	const jsonPatch = "application/json-patch+json"
	// This leaves room for 64 items.
	defaults := projectapis.Defaults{PerItem: 256 << 10}
	for name, test := range map[string]struct{ contentType, body, refusal string }{
		"a few items":              {body: `{"l":[{},null]}`},
		"many items":               {body: `{"l":[` + strings.Repeat("{},", 64) + `{}]}`, refusal: "could add"},
		"a few, in YAML":           {body: "l:\n- {}\n# " + strings.Repeat("x", 100)},
		"many, in YAML's own null": {body: `{l: [` + strings.Repeat("~,", 64) + `~]}`, refusal: "could add"},
		"many, through aliases":    {body: `{a: &a [{},{},{},{},{},{},{},{}], l: [*a,*a,*a,*a,*a,*a,*a,*a]}`, refusal: "could add"},
		"a patch that adds":        {contentType: jsonPatch, body: `[{"op":"add","path":"/l/-","value":{}}]`},
		"a patch that copies":      {contentType: jsonPatch + "; charset=utf-8", body: `[{"op":"copy","path":"/l/-","from":"/l"}]`, refusal: "cannot copy"},
	} {
		t.Run(name, func(t *testing.T) {
			req := httptest.NewRequest(http.MethodPatch, "/", strings.NewReader(test.body))
			req.Header.Set("Content-Type", test.contentType)
			if err := checkDefaults(req, defaults); test.refusal == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, test.refusal)
			}
		})
	}
}
