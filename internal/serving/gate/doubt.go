package gate

import (
	"errors"
	"net"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apiserver/pkg/authentication/authenticator"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
)

// Authenticator answers 503, and not 401, if credentials could not be checked. A client retries the one, and gives up on the other.
func Authenticator(next authenticator.Request) authenticator.Request {
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		response, ok, err := next.AuthenticateRequest(req)
		if err != nil && isDoubt(err) {
			request.From(req.Context()).Refusal = apistatus.Unavailable("the server cannot check these credentials just now")
		}
		return response, ok, err
	})
}

// isDoubt reports whether an authenticator failed because something that it asks did not answer.
func isDoubt(err error) bool {
	var several utilerrors.Aggregate
	var status apierrors.APIStatus
	var unreachable net.Error
	switch {
	case errors.As(err, &several):
		return slices.ContainsFunc(several.Errors(), isDoubt)
	case errors.As(err, &status):
		return status.Status().Code >= http.StatusInternalServerError || status.Status().Code == http.StatusTooManyRequests
	default:
		// Upstream's OIDC authenticator has only these words for an issuer that it has not reached yet.
		return errors.As(err, &unreachable) || err.Error() == "oidc: authenticator not initialized"
	}
}
