package apistatus

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAClientReadsWhatIsWritten(t *testing.T) {
	w := httptest.NewRecorder()
	Write(w, Unavailable("%s is not ready", "web"))
	var status metav1.Status
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &status))
	assert.True(t, apierrors.IsServiceUnavailable(&apierrors.StatusError{ErrStatus: status}))
	assert.Equal(t, "web is not ready", status.Message)
	assert.Equal(t, http.StatusServiceUnavailable, w.Code)
	assert.Equal(t, "1", w.Header().Get("Retry-After"))
}
