package backends

import (
	"context"
	"net/http"
	"net/url"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/transport"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/controllers/status/remote"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// aggregatorUser is the name under which upstream's aggregator calls a backend for itself.
const aggregatorUser = "system:kube-aggregator"

// Caller makes the server's own requests to backends.
type Caller struct {
	Endpoints Endpoints
	// CertFile and KeyFile are the front-proxy client certificate.
	CertFile, KeyFile string
	// Dial is nil unless an egress selector is configured.
	Dial *transport.DialHolder
}

// Request is a GET for JSON.
type Request struct {
	Scope scope.Scope
	Path  string
	Query url.Values
	ETag  string
}

// Get never follows a redirect.
func (c Caller) Get(ctx context.Context, service *apiregistrationv1.APIService, r Request) (*http.Response, error) {
	config := remote.BuildTransportConfig(c.Dial, nil, nil, service)
	config.TLS.CertFile, config.TLS.KeyFile = c.CertFile, c.KeyFile
	roundTripper, err := transport.New(config) // client-go caches it.
	if err != nil {
		return nil, err
	}
	reference := service.Spec.Service
	location, err := c.Endpoints.ResolveEndpoint(reference.Namespace, reference.Name, *reference.Port)
	if err != nil {
		return nil, err
	}
	location.Path, location.RawQuery = r.Path, r.Query.Encode()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, location.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", runtime.ContentTypeJSON)
	if r.ETag != "" {
		req.Header.Set("If-None-Match", r.ETag)
	}
	transport.SetAuthProxyHeaders(req, aggregatorUser, "", []string{user.SystemPrivilegedGroup, user.AllAuthenticated}, r.Scope.Extras(nil))
	return roundTripper.RoundTrip(req)
}

func versionPath(service *apiregistrationv1.APIService) string {
	return "/apis/" + service.Spec.Group + "/" + service.Spec.Version
}
