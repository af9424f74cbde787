package admission

import (
	"context"

	"k8s.io/apiserver/pkg/admission"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// limitDryRun holds a dry run to the limits on storage, which it would otherwise never reach. It comes last, as storage does.
func (d Dependencies) limitDryRun(ctx context.Context, a admission.Attributes) error {
	resource := a.GetResource().GroupResource()
	isStored := kinds.ClassOf(resource) != kinds.Unstored && (a.GetSubresource() == "" || a.GetSubresource() == "status")
	if !a.IsDryRun() || a.GetOperation() == admission.Delete || !isStored {
		return nil
	}
	at := request.Resources(ctx).At(request.From(ctx).Resource, "", nameOf(a))
	if resource != kinds.Namespaces {
		at.Namespace = a.GetNamespace()
	}
	return d.Tenancy.CheckLimits(ctx, at, a.GetObject(), a.GetOldObject())
}
