package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// contentsOf returns the resources of which the platform or a project may hold objects,
// whether or not policy hides them. Leaving out the empty ones keeps a deletion quick
// however many CRDs there are. With an error the list may be incomplete.
func (c *Controllers) contentsOf(ctx context.Context, s scope.Scope) ([]catalog.Resource, error) {
	stored, err := c.Contents.Of(ctx, s)
	if err != nil {
		return nil, err
	}
	// Deleting "the project's" objects through any other backend could delete everyone's.
	own := c.OwnAPIs.Of(ctx, s)
	holdsDataOf := func(gv schema.GroupVersion) bool {
		return c.Backends.Serves(gv) && !own.Owns(gv.Group) && (s.Type == scope.Platform || c.Backends.KeepsProjectsApart(gv))
	}
	served := c.Catalog.Current()
	resources := slices.DeleteFunc(served.Preferred(), func(r catalog.Resource) bool {
		if c.Backends.Serves(r.GroupVersion()) {
			return !holdsDataOf(r.GroupVersion()) || !r.Supports("list", "delete")
		}
		return stored[r.GroupResource()].Objects == 0 || own.Owns(r.Group)
	})
	for i, r := range resources {
		if !c.Backends.Serves(r.GroupVersion()) {
			resources[i].GroupVersionResource = c.asStored(r.GroupVersionResource)
			resources[i].IsOwn = s.IsProject() && kinds.IsDefinition(r.GroupResource())
		}
	}
	for _, kind := range own.Established() {
		if stored[kind.Resource].Objects > 0 {
			resources = append(resources, kind.AsStored())
		}
	}
	for _, gv := range c.Backends.Unknown(served) {
		if holdsDataOf(gv) {
			err = errors.Join(err, fmt.Errorf("the backend of APIService %s.%s has not said what it serves", gv.Version, gv.Group))
		}
	}
	return resources, err
}

// isInBackend is false for a project's own kind, even if a backend has since taken its group at the platform.
func (c *Controllers) isInBackend(r catalog.Resource) bool {
	return !r.IsOwn && c.Backends.Serves(r.GroupVersion())
}

// asStored returns a custom resource in the version that it is stored in, if that is served.
// Deleting through that version needs no converter, and so works when the converter does not.
func (c *Controllers) asStored(resource schema.GroupVersionResource) schema.GroupVersionResource {
	if crd, err := c.CRDs.Get(resource.GroupResource().String()); err == nil {
		resource.Version = cmp.Or(kinds.ServedStorageVersion(crd), resource.Version)
	}
	return resource
}
