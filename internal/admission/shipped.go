package admission

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

// ForceShippedCRDs is the step that lets a server-side apply of a shipped CRD get past field management, which would
// report a conflict with the server. keepShippedCRDs then turns the change into none.
func ForceShippedCRDs(w http.ResponseWriter, req *http.Request, next request.Next) error {
	info := request.Info(req.Context())
	if info.Verb == "patch" && info.APIGroup == kinds.CRDs.Group && info.Resource == kinds.CRDs.Resource &&
		kinds.IsShipped(schema.ParseGroupResource(info.Name)) && strings.HasPrefix(req.Header.Get("Content-Type"), "application/apply-patch+") {
		query := req.URL.Query()
		query.Set("force", "true")
		req = req.Clone(req.Context())
		req.URL.RawQuery = query.Encode()
	}
	return next(w, req)
}

func isShippedCRD(ctx context.Context, a admission.Attributes) bool {
	return !inProject(ctx) && a.GetResource().GroupResource() == kinds.CRDs && kinds.IsShipped(schema.ParseGroupResource(nameOf(a)))
}

// keepShippedCRDs turns a client's change to one of the shipped CRDs into none. A definition that lacks a field
// would prune it from every object that is written. It does not refuse, so that a folder of CRDs with one of these still applies.
func keepShippedCRDs(ctx context.Context, a admission.Attributes) error {
	crd, old := changedCRD(a)
	if crd == nil || !isShippedCRD(ctx, a) || tenants.IsServer(a.GetUserInfo()) {
		return nil
	}
	resourceVersion := crd.ResourceVersion
	old.DeepCopyInto(crd)
	crd.ResourceVersion = resourceVersion
	warning.AddWarning(ctx, "", fmt.Sprintf("%s is defined by the server itself, and has been left as it is", old.Name))
	return nil
}

// protectShippedCRDs stops one `kubectl delete crd` from deleting every tenant, and a webhook from undoing keepShippedCRDs.
func protectShippedCRDs(ctx context.Context, a admission.Attributes) error {
	switch crd, old := changedCRD(a); {
	case !isShippedCRD(ctx, a):
		return nil
	case a.GetOperation() == admission.Delete:
		return forbidden(a, "the server needs this kind, and deleting its definition would delete all of its objects")
	case crd != nil && !tenants.IsServer(a.GetUserInfo()) && !equality.Semantic.DeepEqual(crd.Spec, old.Spec):
		return forbidden(a, "the server defines this kind itself, and a webhook or a policy has changed the definition")
	default:
		return nil
	}
}
