package lifetime

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
)

func tenantHasGone() error {
	return apistatus.Errorf(http.StatusNotFound, "project web has been deleted")
}

func TestABackendNeverHasTheEndOfARequestWhoseTenantHasGone(t *testing.T) {
	for name, length := range map[string]int64{"with a length": 4, "in chunks": -1} {
		t.Run(name, func(t *testing.T) {
			req := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", iotest.OneByteReader(strings.NewReader("body")))
			req.ContentLength = length
			_, req = confirming(httptest.NewRecorder(), req, false, tenantHasGone)
			sent, err := io.ReadAll(req.Body)
			require.ErrorContains(t, err, "has been deleted")
			assert.NotEqual(t, length, int64(len(sent)))
		})
	}
}

func TestASlowBackendsAnswerIsDroppedOnceItsTenantHasGone(t *testing.T) {
	answer := httptest.NewRecorder()
	w, _ := confirming(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil), false, tenantHasGone)
	_, err := w.Write([]byte("the next customer's"))
	require.NoError(t, err)
	assert.Equal(t, http.StatusNotFound, answer.Code)
	assert.NotContains(t, answer.Body.String(), "customer")
}
