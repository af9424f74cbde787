package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/catalog"
	"github.com/tenantplane/tenantplane/internal/kinds"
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
	holdsDataOf := func(gv schema.GroupVersion) bool {
		return c.Backends.Serves(gv) && (s.Type == scope.Platform || c.Backends.KeepsProjectsApart(gv))
	}
	served := c.Catalog.Current()
	resources := slices.DeleteFunc(served.Preferred(), func(r catalog.Resource) bool {
		if c.Backends.Serves(r.GroupVersion()) {
			return !holdsDataOf(r.GroupVersion()) || !r.Supports("list", "delete")
		}
		return stored[r.GroupResource()].Objects == 0
	})
	for i, r := range resources {
		if !c.Backends.Serves(r.GroupVersion()) {
			resources[i].GroupVersionResource = c.asStored(r.GroupVersionResource)
		}
	}
	for _, gv := range c.Backends.Unknown(served) {
		if holdsDataOf(gv) {
			err = errors.Join(err, fmt.Errorf("the backend of APIService %s.%s has not said what it serves", gv.Version, gv.Group))
		}
	}
	return resources, err
}

// asStored returns a custom resource in the version that it is stored in, if that is served.
// Deleting through that version needs no converter, and so works when the converter does not.
func (c *Controllers) asStored(resource schema.GroupVersionResource) schema.GroupVersionResource {
	if crd, err := c.CRDs.Get(resource.GroupResource().String()); err == nil {
		resource.Version = cmp.Or(kinds.ServedStorageVersion(crd), resource.Version)
	}
	return resource
}
