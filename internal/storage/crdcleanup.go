package storage

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Upstream's CRD finalizer calls storage directly, with no scope. It lists a kind and
// then deletes the collection in each namespace that it saw. So it is shown every
// tenant's objects with "SEGMENT/NAMESPACE" as their namespace, which it hands back
// in the context of the delete.

type crdCleanupKey struct{}

// WithCRDCleanup marks the context that the server runs under. Its values reach
// post-start hooks, the CRD finalizer among them, and never a request.
func WithCRDCleanup(ctx context.Context) context.Context {
	return context.WithValue(ctx, crdCleanupKey{}, true)
}

func isCRDCleanupOfAllTenants(ctx context.Context) bool {
	_, scoped := scope.From(ctx)
	return !scoped && ctx.Value(crdCleanupKey{}) != nil && request.NamespaceValue(ctx) == ""
}

func (s *projectStore) listForCRDCleanup(ctx context.Context, opts storage.ListOptions, list runtime.Object) error {
	if err := s.Interface.GetList(ctx, s.prefix, opts, list); err != nil {
		return err
	}
	items, err := meta.ExtractList(list)
	if err != nil {
		return err
	}
	for i, item := range items {
		items[i] = item.DeepCopyObject()
		object := items[i].(metav1.Object)
		segment := cmp.Or(object.GetAnnotations()[scope.ProjectAnnotation], keys.PlatformSegment)
		object.SetNamespace(segment + "/" + object.GetNamespace())
	}
	return meta.SetList(list, items)
}

func (s *projectStore) locateForCRDCleanup(ctx context.Context, key string) (string, scope.Scope, error) {
	segment, namespace, qualified := strings.Cut(request.NamespaceValue(ctx), "/")
	if !qualified || ctx.Value(crdCleanupKey{}) == nil {
		return "", scope.Scope{}, fmt.Errorf("refusing to touch %s for a caller with no scope", s.resource)
	}
	tenant := scope.ForProject(segment)
	if segment == keys.PlatformSegment {
		tenant = scope.ForPlatform()
	}
	if namespace != "" {
		// Upstream put the qualified namespace in the key, and with it the segment.
		return key, tenant, tenant.Validate()
	}
	return insertSegment(s.prefix, key, segment), tenant, tenant.Validate()
}
