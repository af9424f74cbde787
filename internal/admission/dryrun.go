package admission

import (
	"context"

	"k8s.io/apiserver/pkg/admission"

	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

// limitDryRun holds a dry run to the limits on storage, which it would otherwise never reach. It comes last, as storage does.
func (d Dependencies) limitDryRun(ctx context.Context, a admission.Attributes) error {
	resource := a.GetResource().GroupResource()
	isStored := kinds.ClassOf(resource) != kinds.Unstored && (a.GetSubresource() == "" || a.GetSubresource() == "status")
	if !a.IsDryRun() || a.GetOperation() == admission.Delete || !isStored {
		return nil
	}
	if resource == kinds.EventsV1 {
		resource = kinds.Events
	}
	s := request.Scope(ctx)
	at := keys.Location{
		Resource: resource, Segment: keys.SegmentOf(s), Name: nameOf(a),
		IsOwn: s.IsProject() && (kinds.IsDefinition(resource) || projectapis.Pinned(ctx).Owns(resource.Group)),
	}
	if resource != kinds.Namespaces {
		at.Namespace = a.GetNamespace()
	}
	return d.CheckLimits(ctx, at, a.GetObject(), a.GetOldObject())
}
