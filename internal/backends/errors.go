package backends

import (
	"context"
	"net/http"
	"strings"

	"k8s.io/apiserver/pkg/endpoints/responsewriter"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
)

const maxReasonBytes = 512

// WithStatusErrors turns the proxy's plain-text 502 and 503 into a Status that names the
// APIService, since some clients crash on anything else. It must sit just outside the aggregator.
func WithStatusErrors(next http.Handler, registry *Registry) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		path := apipath.Parse(req.URL.Path)
		service := registry.Lookup(path.GroupVersion())
		if service == nil {
			next.ServeHTTP(w, req)
			return
		}
		if path.Kind == apipath.GroupVersion {
			ctx, cancel := context.WithTimeout(req.Context(), registry.discoveryTimeout(service.Name))
			defer cancel()
			req = req.WithContext(ctx)
		}
		catcher := &failureCatcher{ResponseWriter: w}
		next.ServeHTTP(responsewriter.WrapForHTTP1Or2(catcher), req)
		if catcher.code != 0 {
			w.Header().Del("Content-Length")
			w.Header().Del("Content-Encoding")
			apistatus.Write(w, apistatus.Errorf(catcher.code, "the backend of APIService %s failed: %s", service.Name, strings.TrimSpace(catcher.reason.String())))
		}
	})
}

// failureCatcher holds back a gateway failure, and passes on everything else.
type failureCatcher struct {
	http.ResponseWriter
	code   int
	reason strings.Builder
}

func (c *failureCatcher) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func (c *failureCatcher) WriteHeader(code int) {
	contentType := c.Header().Get("Content-Type")
	if (code == http.StatusBadGateway || code == http.StatusServiceUnavailable) && (contentType == "" || strings.HasPrefix(contentType, "text/")) {
		c.code = code
		return
	}
	c.ResponseWriter.WriteHeader(code)
}

func (c *failureCatcher) Write(body []byte) (int, error) {
	if c.code == 0 {
		return c.ResponseWriter.Write(body)
	}
	c.reason.Write(body[:min(len(body), maxReasonBytes-c.reason.Len())])
	return len(body), nil
}

// Flush would otherwise send a 200 in place of the failure that is being held.
func (c *failureCatcher) Flush() {
	if flusher, ok := c.ResponseWriter.(http.Flusher); ok && c.code == 0 {
		flusher.Flush()
	}
}
