package guard

import (
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
)

// WithSameTenant ends a request whose tenant the mirror shows to have gone, though the informer did not. Its grants may have
// been a later tenant's. It must sit inside the guard.
//
// A backend knows a tenant only by name. So etcd itself is asked before a request goes to one, and before each of its events comes back.
func WithSameTenant(next http.Handler, source objects.Source, isBackend func(schema.GroupVersion) bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx, check := req.Context(), source.CheckTenantLasts
		info, _ := request.RequestInfoFrom(ctx)
		if caller, _ := request.UserFrom(ctx); auth.IsAnonymous(caller) {
			next.ServeHTTP(w, req)
			return
		}
		if info.IsResourceRequest && isBackend(schema.GroupVersion{Group: info.APIGroup, Version: info.APIVersion}) {
			check = source.ConfirmTenantLasts
			if info.Verb == "watch" {
				w = responsewriter.WrapForHTTP1Or2(checkedEvents{ResponseWriter: w, check: func() error { return source.ConfirmTenantLasts(ctx) }})
			}
		}
		if err := check(ctx); err != nil {
			apistatus.Write(w, err)
			return
		}
		next.ServeHTTP(w, req)
	})
}

type checkedEvents struct {
	http.ResponseWriter
	check func() error
}

func (c checkedEvents) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func (c checkedEvents) Write(events []byte) (int, error) {
	if err := c.check(); err != nil {
		return 0, err
	}
	return c.ResponseWriter.Write(events)
}
