package request

import (
	"bytes"
	"io"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/resources"
)

// Step is one of the things that a request meets on its way to its handler.
type Step struct {
	Name string
	// When, if set, says which requests meet it.
	When func(*http.Request) bool
	// Serve answers the request, or passes it on. An error is sent as the answer.
	Serve func(w http.ResponseWriter, req *http.Request, next Next) error
	// Wrap takes the place of Serve, for a filter in upstream's style.
	Wrap func(next http.Handler) http.Handler
}

// Next is the rest of a chain. It answers its own errors, and returns nil so that a step can end with it.
type Next func(http.ResponseWriter, *http.Request) error

func (next Next) ServeHTTP(w http.ResponseWriter, req *http.Request) { _ = next(w, req) }

// Chain returns a handler that takes the steps in order, and then calls last.
func Chain(last http.Handler, steps ...Step) http.Handler {
	next := asNext(last)
	for _, step := range slices.Backward(steps) {
		next = step.before(next)
	}
	return next
}

func asNext(handler http.Handler) Next {
	return func(w http.ResponseWriter, req *http.Request) error {
		handler.ServeHTTP(w, req)
		return nil
	}
}

func (s Step) before(next Next) Next {
	if s.Wrap != nil {
		return asNext(s.Wrap(next))
	}
	return func(w http.ResponseWriter, req *http.Request) error {
		if s.When != nil && !s.When(req) {
			return next(w, req)
		}
		if err := s.Serve(w, req, next); err != nil {
			apistatus.Write(w, err)
		}
		return nil
	}
}

// Body reads a request's body, and leaves it to be read again.
func Body(req *http.Request, limit int64) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(nil, req.Body, limit))
	if err != nil {
		return nil, apierrors.NewBadRequest("cannot read the request's body: " + err.Error())
	}
	req.Body = io.NopCloser(bytes.NewReader(body))
	return body, nil
}

// IsForBackend picks the requests for a backend's resources.
func IsForBackend(req *http.Request) bool {
	return From(req.Context()).Resource.Origin == resources.Backend
}
