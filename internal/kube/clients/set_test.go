package clients

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestASetSendsToItsOwnContextAndNowhereElse(t *testing.T) {
	var paths []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		paths = append(paths, req.URL.Path)
		http.NotFound(w, req)
	}))
	defer server.Close()
	platform, err := NewSet(&rest.Config{Host: server.URL + "/gateway"})
	require.NoError(t, err)
	get := func(set *Set) error {
		return set.Kube.Discovery().RESTClient().Get().AbsPath("/version").Do(t.Context()).Error()
	}

	web := platform.In(scope.ForProject("web"))
	require.Error(t, get(web))
	require.Error(t, get(web.In(scope.ForPlatform())))
	require.ErrorAs(t, get(web.In(scope.ForProject("x/control-plane/.."))), &InvalidScopeError{})
	assert.Equal(t, []string{"/gateway" + scope.ForProject("web").Prefix() + "/version", "/gateway/version"}, paths)
}

func TestOnlyAnAPIServers404MeansGone(t *testing.T) {
	for contentType, isGone := range map[string]bool{"application/json": true, "text/html": false} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentType)
			w.WriteHeader(http.StatusNotFound)
		}))
		t.Cleanup(server.Close)
		client, err := NewMetadata(&rest.Config{Host: server.URL})
		require.NoError(t, err)
		assert.Equal(t, isGone, apierrors.IsNotFound(client.Resource(kinds.Secrets.WithVersion("v1")).Delete(t.Context(), "x", metav1.DeleteOptions{})), contentType)
	}
}
