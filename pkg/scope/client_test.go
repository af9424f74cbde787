package scope_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestRouteByContext(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.WriteString(w, req.URL.Path)
	}))
	t.Cleanup(echo.Close)

	for inHost, base := range map[string]string{"": "", "/": "", "/gateway": "/gateway", "/gateway/": "/gateway"} {
		client := discovery.NewDiscoveryClientForConfigOrDie(scope.RouteByContext(&rest.Config{Host: echo.URL + inHost})).RESTClient()
		for _, s := range []scope.Scope{scope.ForPlatform(), scope.ForProject("a")} {
			path, err := client.Get().AbsPath("/api/v1").DoRaw(scope.WithScope(t.Context(), s))
			require.NoError(t, err)
			assert.Equal(t, base+s.Prefix()+"/api/v1", string(path))
		}
		_, err := client.Get().AbsPath("/api/v1").DoRaw(t.Context())
		assert.ErrorContains(t, err, "needs a scope")
	}
}
