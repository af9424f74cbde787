package scope

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/client-go/rest"
)

// RouteByContext returns a copy of a platform config whose clients send each request
// to the scope of the request's context. One client then serves any number of
// projects. A request whose context has no scope fails.
func RouteByContext(platform *rest.Config) *rest.Config {
	routed := rest.CopyConfig(platform)
	var base string
	// A bad host is reported when a client is made.
	if host, _, err := rest.DefaultServerUrlFor(platform); err == nil {
		base = strings.TrimSuffix(host.EscapedPath(), "/")
	}
	routed.Wrap(func(next http.RoundTripper) http.RoundTripper { return router{next: next, base: base} })
	return routed
}

type router struct {
	next http.RoundTripper
	// base is the path of the platform's own URL, which it has behind a gateway.
	base string
}

func (r router) RoundTrip(req *http.Request) (*http.Response, error) {
	routed, err := r.route(req)
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	return r.next.RoundTrip(routed)
}

func (r router) WrappedRoundTripper() http.RoundTripper { return r.next }

func (r router) route(req *http.Request) (*http.Request, error) {
	s, _ := From(req.Context())
	if err := s.Validate(); err != nil {
		return nil, fmt.Errorf("the request's context needs a scope from scope.WithScope: %w", err)
	}
	target := *req.URL
	target.RawPath = r.base + s.Prefix() + strings.TrimPrefix(req.URL.EscapedPath(), r.base)
	var err error
	target.Path, err = url.PathUnescape(target.RawPath)
	if err != nil {
		return nil, err
	}
	routed := *req
	routed.URL = &target
	return &routed, nil
}
