package admission

import (
	"cmp"
	"context"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/metadata"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
)

// BackendWrites does for backends what the plugins here do for stored kinds, where it takes no look at the object:
// nothing is written in a suspended project, and nothing is created where no deletion would find it.
type BackendWrites struct {
	Namespaces *Namespaces
	// CheckSuspended refuses a write in a suspended project.
	CheckSuspended func(ctx context.Context, caller user.Info, resource schema.GroupResource, name string) error
	// Client is routed by context.
	Client metadata.Interface
}

// Serve is the step for a backend's requests.
func (b BackendWrites) Serve(w http.ResponseWriter, req *http.Request, next request.Next) error {
	if isUpdate := req.Method == http.MethodPut || req.Method == http.MethodPatch; isUpdate || req.Method == http.MethodPost {
		if err := b.check(req.Context(), isUpdate); err != nil {
			return err
		}
	}
	return next(w, req)
}

func (b BackendWrites) check(ctx context.Context, isUpdate bool) error {
	info, resource := request.Info(ctx), request.From(ctx).Resource
	suspended, homeless := b.CheckSuspended(ctx, request.Caller(ctx), resource.GroupResource(), info.Name), b.checkHome(ctx, info, resource)
	refusal := cmp.Or(suspended, homeless)
	if refusal == nil || !isUpdate || info.Name == "" {
		return refusal
	}
	// An update may create its object. One that exists must be able to lose its finalizers.
	object, err := b.Client.Resource(resource.GroupVersionResource).Namespace(info.Namespace).Get(ctx, info.Name, metav1.GetOptions{})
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
func (b BackendWrites) checkHome(ctx context.Context, info *apirequest.RequestInfo, resource resources.Resource) error {
	if resource.IsListed && !resource.Supports("get") && !resource.Supports("list") || info.Subresource != "" {
		return nil
	}
	if err := request.Tenant(ctx).CheckTakesObjects(); err != nil {
		return apierrors.NewForbidden(resource.GroupResource(), info.Name, err)
	}
	if info.Namespace == "" {
		return nil
	}
	return b.Namespaces.CheckTakes(ctx, resource.GroupResource(), info.Namespace, info.Name)
}
