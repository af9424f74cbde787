package guard

import (
	"cmp"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/warning"

	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

type warnings []string

func (w *warnings) AddWarning(_, text string) { *w = append(*w, text) }

func TestAHiddenResourceWarnsOrIsRefused(t *testing.T) {
	const getWidgets = "GET /apis/example.com/v1/widgets"
	for name, test := range map[string]struct {
		request        string
		caller         user.Info
		view           func(scope.Scope) discovery.View
		warns, refused bool // Without enforcement, and with it.
	}{
		"a resource that is shown":       {request: getWidgets, view: showing},
		"a hidden one":                   {request: getWidgets, view: hiding, warns: true, refused: true},
		"its subresource":                {request: getWidgets + "/x/status", view: hiding, warns: true, refused: true},
		"a made-up name is not reported": {request: "GET /apis/example.com/v1/nonsense", view: hiding, refused: true},
		"an operator still reads it":     {request: getWidgets, view: hiding, caller: tenantstest.User("operator"), warns: true},
		"but does not write it":          {request: "POST /apis/example.com/v1/widgets", view: hiding, caller: tenantstest.User("operator"), warns: true, refused: true},
		"the server still cleans up":     {request: getWidgets, view: hiding, caller: tenantstest.Server()},
		"tenants still manage access":    {request: "GET " + rbacPath + "/clusterroles", view: hiding},
		"and read definitions":           {request: "GET " + crdsPath, view: hiding},
		"and ask who they are":           {request: "POST /apis/authentication.k8s.io/v1/selfsubjectreviews", view: hiding},
		"discovery has its own filter":   {request: "GET /apis/example.com/v1", view: hiding},
	} {
		t.Run(name, func(t *testing.T) {
			for _, enforce := range []bool{false, true} {
				var warned warnings
				ctx := warning.WithWarningRecorder(requestIn(t, newDirectory(t), projectA, cmp.Or(test.caller, alice)), &warned)
				code, passed := serve(&Guard{Authorizer: grantingOnly(t, "operator"), ViewOf: test.view, IsEnforced: enforce}, tenantstest.Request(t, ctx, test.request))
				assert.Equal(t, enforce && test.refused, code == http.StatusNotFound, "404, with enforcement %t", enforce)
				assert.Equal(t, enforce && test.refused, passed == nil, "stopped, with enforcement %t", enforce)
				assert.Equal(t, !enforce && test.warns, len(warned) > 0, "a warning, with enforcement %t", enforce)
			}
		})
	}
}
