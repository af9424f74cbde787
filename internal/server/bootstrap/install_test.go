package bootstrap

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	restfake "k8s.io/client-go/rest/fake"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

func TestOnlyAFullDatabaseLetsTheStartGoOn(t *testing.T) {
	for code, goesOn := range map[int]bool{http.StatusInsufficientStorage: true, http.StatusServiceUnavailable: false, http.StatusForbidden: false} {
		assert.Equal(t, goesOn, unlessFull(fmt.Errorf("applying: %w", apistatus.Errorf(code, "no"))) == nil, code)
	}
}

func TestEveryShippedKindHasItsDefinition(t *testing.T) {
	for _, resource := range kinds.Shipped {
		client := &restfake.RESTClient{NegotiatedSerializer: clientscheme.Codecs, Resp: &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}}
		require.NoError(t, applyCRD(t.Context(), client, resource))
		sent, err := io.ReadAll(client.Req.Body)
		require.NoError(t, err)
		assert.Contains(t, string(sent), "name: "+resource.String())
	}
}
