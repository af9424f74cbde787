package backends

import (
	"context"
	"net/http"
	"strings"

	"k8s.io/apiserver/pkg/endpoints/responsewriter"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
)

const maxReasonBytes = 512

// ExplainFailures is the step that turns the proxy's plain-text 502 and 503 into a Status that names the
// APIService, since some clients crash on anything else.
func (r *Registry) ExplainFailures(w http.ResponseWriter, req *http.Request, next request.Next) error {
	path := apipath.Parse(req.URL.Path)
	service := r.Backend(path.GroupVersion())
	if service == nil {
		return next(w, req)
	}
	if path.Kind == apipath.GroupVersion {
		ctx, cancel := context.WithTimeout(req.Context(), r.discoveryTimeout(service.Name))
		defer cancel()
		req = req.WithContext(ctx)
	}
	catcher := &failureCatcher{ResponseWriter: w}
	next.ServeHTTP(responsewriter.WrapForHTTP1Or2(catcher), req)
	if catcher.code != 0 {
		w.Header().Del("Content-Length")
		w.Header().Del("Content-Encoding")
		return apistatus.Errorf(catcher.code, "the backend of APIService %s failed: %s", service.Name, strings.TrimSpace(catcher.reason.String()))
	}
	return nil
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
