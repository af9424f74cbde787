package clients

import (
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

// NewMetadata returns a metadata client that can delete through any backend. The stock
// one asks for the deleted objects in protobuf, which most backends offer and then fail to encode.
func NewMetadata(config *rest.Config) (metadata.Interface, error) {
	config = rest.CopyConfig(config)
	config.Wrap(Around(deleteAsJSON))
	config.Wrap(Around(doubtPlain404))
	return metadata.NewForConfig(config)
}

func deleteAsJSON(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	if req.Method == http.MethodDelete {
		req = req.Clone(req.Context())
		req.Header.Set("Accept", runtime.ContentTypeJSON)
	}
	return next.RoundTrip(req)
}

// doubtPlain404 makes a failure of a 404 that no API server wrote, such as a proxy's. Controllers, upstream's
// namespace deleter among them, take a 404 to mean that there is nothing left to delete.
func doubtPlain404(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	response, err := next.RoundTrip(req)
	if err == nil && response.StatusCode == http.StatusNotFound && !strings.HasPrefix(response.Header.Get("Content-Type"), "application/") {
		response.StatusCode = http.StatusBadGateway
	}
	return response, err
}
