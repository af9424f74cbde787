package guard

import (
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/metadata"

	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
)

// WithSuspendedBackends refuses a suspended project's creates and updates in backends. Admission does that for the kinds that are stored here.
// The client is routed by context.
func WithSuspendedBackends(next http.Handler, suspensions *customers.Suspensions, isBackend func(schema.GroupVersion) bool, client metadata.Interface) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		info, _ := request.RequestInfoFrom(ctx)
		resource := schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}
		isUpdate := req.Method == http.MethodPut || req.Method == http.MethodPatch
		if req.Method != http.MethodPost && !isUpdate || !isBackend(resource.GroupVersion()) {
			next.ServeHTTP(w, req)
			return
		}
		caller, _ := request.UserFrom(ctx)
		refusal := suspensions.CheckWrite(ctx, caller, resource.GroupResource(), info.Name)
		if refusal != nil && isUpdate && info.Name != "" {
			// Its finalizers must be able to go.
			if object, err := client.Resource(resource).Namespace(info.Namespace).Get(ctx, info.Name, metav1.GetOptions{}); err == nil && object.DeletionTimestamp != nil {
				refusal = nil
			}
		}
		if refusal != nil {
			apistatus.Write(w, refusal)
			return
		}
		next.ServeHTTP(w, req)
	})
}
