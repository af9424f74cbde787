// Package apistatus answers HTTP requests with a metav1.Status.
package apistatus

import (
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
)

// Errorf returns an API error whose message is exactly the formatted text.
func Errorf(code int, format string, args ...any) *apierrors.StatusError {
	err := apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "", 0, false)
	err.ErrStatus.Message, err.ErrStatus.Details = fmt.Sprintf(format, args...), nil
	return err
}

// Unavailable returns a 503 that clients retry after a second.
func Unavailable(format string, args ...any) *apierrors.StatusError {
	err := Errorf(http.StatusServiceUnavailable, format, args...)
	err.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
	return err
}

// Write answers with err as JSON, which every client can read whatever it asked for.
func Write(w http.ResponseWriter, err error) {
	status := responsewriters.ErrorToAPIStatus(err)
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", fmt.Sprint(status.Details.RetryAfterSeconds))
	}
	responsewriters.WriteRawJSON(int(status.Code), status, w)
}
