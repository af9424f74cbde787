package storage

import (
	"context"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

// isAlwaysHeld is true of what the server reads for every request, or indexes.
func isAlwaysHeld(resource schema.GroupResource) bool {
	return kinds.ClassOf(resource) == kinds.PlatformWide || resource.Group == kinds.RBACGroup ||
		resource == kinds.Namespaces || resource == kinds.Suspensions || resource == kinds.Enrollments
}

// Holds returns which resources the mirror keeps the values of, given those that the flags leave cached.
func Holds(cached func(schema.GroupResource) bool) func(schema.GroupResource) bool {
	return func(resource schema.GroupResource) bool {
		// Events are many, short-lived and seldom read.
		return isAlwaysHeld(resource) || resource != kinds.Events && cached(resource)
	}
}

// MayDrop picks the values that the mirror lets go of when it is full.
func MayDrop(at keys.Location) bool { return at.Scope().IsProject() && !isAlwaysHeld(at.Resource) }

// NoteUse is the step that tells the mirror which projects are in use. Just after a start, it also waits for the sizes that a request depends on.
func (t *Tenancy) NoteUse(w http.ResponseWriter, req *http.Request, next request.Next) error {
	ctx := req.Context()
	if in := request.Scope(ctx); in.IsProject() {
		t.Source.Mirror.Use(in.Name)
	}
	if !t.Source.Mirror.IsMeasured() && t.measureFor(ctx) != nil {
		return apistatus.Unavailable("this replica has just started, and has yet to count what is stored")
	}
	return next(w, req)
}

// measureFor takes in a whole organization, since one limit covers all its projects.
func (t *Tenancy) measureFor(ctx context.Context) error {
	info, tenant := request.Info(ctx), request.Tenant(ctx)
	showsSizes := info.APIGroup == kinds.Usages.Group && info.Resource == kinds.Usages.Resource
	switch {
	case tenant == nil && showsSizes:
		return t.Source.Mirror.AwaitMeasured(ctx)
	case tenant == nil, !showsSizes && request.Attributes(ctx).IsReadOnly():
		return nil
	}
	for _, project := range append(t.Directory.ProjectsOf(tenant.Organization), tenant) {
		if err := t.Source.Mirror.Measure(ctx, keys.SegmentOf(project.Scope)); err != nil {
			return err
		}
	}
	return nil
}
