package filters

import (
	"context"
	"net/http"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/server/filters/internal/render"
)

// DiscoverySource tells DiscoveryContextFilter what is served, and what a tenant is
// shown. Both methods are called on every discovery request, and must not block.
type DiscoverySource interface {
	View(ctx context.Context) discovery.View
	Served() discovery.Served
}

// DiscoveryContextFilter filters discovery and OpenAPI in tenant contexts, and at the platform for a
// view that is narrowed. It must sit inside authentication and authorization, because it answers most requests from its
// cache without calling next.
func DiscoveryContextFilter(next http.Handler, source DiscoverySource) http.Handler {
	renderer := render.New(next)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !apipath.Parse(req.URL.Path).IsDiscovery() {
			next.ServeHTTP(w, req)
			return
		}
		view, served := source.View(req.Context()), source.Served()
		switch {
		case view.ShowsEverything():
			next.ServeHTTP(w, req)
		case req.Method != http.MethodGet && req.Method != http.MethodHead:
			apistatus.Write(w, apistatus.Errorf(http.StatusMethodNotAllowed, "discovery can only be read"))
		case !view.ShowsPath(req.URL.Path, served):
			apistatus.Write(w, apistatus.Errorf(http.StatusNotFound, "the server could not find the requested resource"))
		default:
			renderer.Serve(w, req, view, served)
		}
	})
}
