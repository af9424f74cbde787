// Package filters holds the HTTP filters that give each tenant its own URL and its own discovery.
package filters

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// WithScope strips the tenant's prefix from the URL, and puts one Scope in the context
// of every request. It must come before upstream's chain, so that that sees ordinary
// Kubernetes paths. RequestURI keeps the prefix, for the HTTP log.
func WithScope(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		s, rest, err := scope.ParsePath(req.URL.EscapedPath())
		if err != nil {
			apistatus.Write(w, apierrors.NewBadRequest(err.Error()))
			return
		}
		scoped := req.WithContext(scope.WithScope(req.Context(), s))
		if s.Type != scope.Platform {
			scoped.URL, err = withPath(req.URL, rest)
			if err != nil {
				apistatus.Write(w, err)
				return
			}
		}
		next.ServeHTTP(w, scoped)
	})
}

func withPath(original *url.URL, escapedPath string) (*url.URL, error) {
	if nested, _, err := scope.ParsePath(escapedPath); err != nil || nested.Type != scope.Platform {
		return nil, apistatus.Errorf(http.StatusNotFound, "control-plane prefixes do not nest")
	}
	path, err := url.PathUnescape(escapedPath)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	// A backend that cleaned such a path would serve something other than what was authorized.
	if strings.Contains(path, "/.") && slices.ContainsFunc(strings.Split(path, "/"), isDotSegment) {
		return nil, apierrors.NewBadRequest(`a path may not hold "." or ".."`)
	}
	stripped := *original
	stripped.Path, stripped.RawPath = path, ""
	if path == "" {
		stripped.Path = "/"
	}
	return &stripped, nil
}

func isDotSegment(segment string) bool { return segment == "." || segment == ".." }
