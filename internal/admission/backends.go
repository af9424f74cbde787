package admission

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/metadata"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
)

// BackendWrites does for backends what the plugins here do for stored kinds, where it takes no look at the object:
// nothing is written in a suspended project, and nothing is created where no deletion would find it.
type BackendWrites struct {
	Namespaces *Namespaces
	Catalog    *catalog.Catalog
	IsBackend  func(schema.GroupVersion) bool
	// CheckSuspended refuses a write in a suspended project.
	CheckSuspended func(ctx context.Context, caller user.Info, resource schema.GroupResource, name string) error
	// Client is routed by context.
	Client metadata.Interface
}

// Wrap must sit inside authorization, and outside the proxy.
func (b BackendWrites) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info := request.Info(req.Context())
		resource := schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}
		isUpdate := req.Method == http.MethodPut || req.Method == http.MethodPatch
		if (req.Method == http.MethodPost || isUpdate) && b.IsBackend(resource.GroupVersion()) {
			if err := b.check(req.Context(), info, resource, isUpdate); err != nil {
				apistatus.Write(w, err)
				return
			}
		}
		next.ServeHTTP(w, req)
	})
}

func (b BackendWrites) check(ctx context.Context, info *apirequest.RequestInfo, resource schema.GroupVersionResource, isUpdate bool) error {
	caller := request.Caller(ctx)
	suspended, homeless := b.CheckSuspended(ctx, caller, resource.GroupResource(), info.Name), b.checkHome(ctx, info, resource)
	refusal := cmp.Or(suspended, homeless)
	if refusal == nil || !isUpdate || info.Name == "" {
		return refusal
	}
	// An update may create its object. One that exists must be able to lose its finalizers.
	object, err := b.Client.Resource(resource).Namespace(info.Namespace).Get(ctx, info.Name, metav1.GetOptions{})
	switch {
	case err != nil:
		return refusal
	case object.DeletionTimestamp == nil:
		return suspended
	default:
		return nil
	}
}

// checkHome passes a resource that cannot be read back, since that is a question, like an access review.
func (b BackendWrites) checkHome(ctx context.Context, info *apirequest.RequestInfo, resource schema.GroupVersionResource) error {
	isQuestion := slices.ContainsFunc(b.Catalog.Current().Resources, func(r catalog.Resource) bool {
		return r.GroupVersionResource == resource && !r.Supports("get") && !r.Supports("list")
	})
	if isQuestion || info.Subresource != "" {
		return nil
	}
	if tenant := request.Tenant(ctx); tenant != nil && tenant.Phase.IsDeleting() {
		return apierrors.NewForbidden(resource.GroupResource(), info.Name, fmt.Errorf("%s is being deleted, and takes no new objects", tenant.Scope))
	}
	if info.Namespace == "" {
		return nil
	}
	return b.Namespaces.CheckTakes(ctx, resource.GroupResource(), info.Namespace, info.Name)
}
