package guard

import (
	"cmp"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/warning"

	"github.com/tenantplane/tenantplane/internal/resources/catalog/catalogtest"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
)

type warnings []string

func (w *warnings) AddWarning(_, text string) { *w = append(*w, text) }

func TestAHiddenResourceWarnsOrIsRefused(t *testing.T) {
	const getWidgets = "GET /apis/example.com/v1/widgets"
	served := catalogtest.Serving(schema.GroupVersion{Group: "example.com", Version: "v1"}, catalogtest.Resource("Widget", apidiscoveryv2.ScopeCluster))
	for name, test := range map[string]struct {
		request        string
		caller         user.Info
		view           ViewOf
		warns, refused bool // Without enforcement, and with it.
	}{
		"a resource that is shown":       {request: getWidgets, view: showing},
		"a hidden one":                   {request: getWidgets, view: hiding, warns: true, refused: true},
		"its subresource":                {request: getWidgets + "/x/status", view: hiding, warns: true, refused: true},
		"a made-up name is not reported": {request: "GET /apis/example.com/v1/nonsense", view: hiding, refused: true},
		"the server still cleans up":     {request: getWidgets, view: hiding, caller: tenantstest.Server()},
		"tenants still manage access":    {request: "GET " + rbacPath + "/clusterroles", view: hiding},
		"and read definitions":           {request: "GET " + crdsPath, view: hiding},
		"and ask who they are":           {request: "POST /apis/authentication.k8s.io/v1/selfsubjectreviews", view: hiding},
		"discovery has its own filter":   {request: "GET /apis/example.com/v1", view: hiding},
	} {
		t.Run(name, func(t *testing.T) {
			for _, enforce := range []bool{false, true} {
				var warned warnings
				ctx := warning.WithWarningRecorder(tenantstest.Context(t, newDirectory(t), projectA, cmp.Or(test.caller, alice)), &warned)
				code, passed := serve(func(next http.Handler) http.Handler {
					if enforce {
						return WithHiddenResources(next, test.view, served, grantingOnly("operator"))
					}
					return WithHiddenResources(next, test.view, served, nil)
				}, tenantstest.Request(t, ctx, test.request))
				assert.Equal(t, enforce && test.refused, code == http.StatusNotFound, "404, with enforcement %t", enforce)
				assert.Equal(t, enforce && test.refused, passed == nil, "stopped, with enforcement %t", enforce)
				assert.Equal(t, !enforce && test.warns, len(warned) > 0, "a warning, with enforcement %t", enforce)
			}
		})
	}
}
