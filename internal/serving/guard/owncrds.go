package guard

import (
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// WithShippedCRDsForced lets a server-side apply of one of the shipped CRDs get past field management, which would
// report a conflict with the server. Admission then turns the change into none, with a warning.
func WithShippedCRDsForced(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info := request.Info(req.Context())
		if info.Verb == "patch" && info.APIGroup == kinds.CRDs.Group && info.Resource == kinds.CRDs.Resource &&
			kinds.IsShipped(schema.ParseGroupResource(info.Name)) && strings.HasPrefix(req.Header.Get("Content-Type"), "application/apply-patch+") {
			query := req.URL.Query()
			query.Set("force", "true")
			req = req.Clone(req.Context())
			req.URL.RawQuery = query.Encode()
		}
		next.ServeHTTP(w, req)
	})
}
