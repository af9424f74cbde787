package scope

import (
	"fmt"
	"net/http"
	"net/url"

	"k8s.io/client-go/rest"
)

// RouteByContext returns a copy of a platform config whose clients send each request
// to the scope of the request's context. One client then serves any number of
// projects. A request whose context has no scope fails.
func RouteByContext(platform *rest.Config) *rest.Config {
	routed := rest.CopyConfig(platform)
	routed.Wrap(func(next http.RoundTripper) http.RoundTripper { return router{next} })
	return routed
}

type router struct{ next http.RoundTripper }

func (r router) RoundTrip(req *http.Request) (*http.Response, error) {
	routed, err := route(req)
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	return r.next.RoundTrip(routed)
}

func (r router) WrappedRoundTripper() http.RoundTripper { return r.next }

func route(req *http.Request) (*http.Request, error) {
	s, _ := From(req.Context())
	if err := s.Validate(); err != nil {
		return nil, fmt.Errorf("the request's context needs a scope from scope.WithScope: %w", err)
	}
	target := *req.URL
	target.RawPath = s.Prefix() + req.URL.EscapedPath()
	var err error
	if target.Path, err = url.PathUnescape(target.RawPath); err != nil {
		return nil, err
	}
	routed := *req
	routed.URL = &target
	return &routed, nil
}
