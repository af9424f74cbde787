package storage

import (
	"context"
	"errors"
	"iter"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Upstream's CRD finalizer calls storage directly, with no scope. It lists a kind and then deletes the collection
// in each namespace that it saw. So it is shown one item for each namespace of each tenant, with "SEGMENT/NAMESPACE"
// as its namespace, which it hands back in the context of the delete. It never holds a whole object.

type crdCleanupKey struct{}

// WithCRDCleanup marks the context that the server runs under. Its values reach
// post-start hooks, the CRD finalizer among them, and never a request.
func WithCRDCleanup(ctx context.Context) context.Context {
	return context.WithValue(ctx, crdCleanupKey{}, true)
}

func isCRDCleanup(ctx context.Context) bool {
	_, scoped := scope.From(ctx)
	return !scoped && ctx.Value(crdCleanupKey{}) != nil
}

// storedOf returns where each of the objects of one of the platform's kinds is, with every write that came before the call.
func (t *Tenancy) storedOf(ctx context.Context, resource schema.GroupResource) (iter.Seq[keys.Location], error) {
	copied := t.Source.Mirror
	err := t.catchUp(ctx)
	records, _ := copied.List(mirror.Prefix(copied.Root.Collection(resource)))
	return func(yield func(keys.Location) bool) {
		for _, record := range records {
			if !yield(copied.Root.Parse(record.Key)) {
				return
			}
		}
	}, err
}

// CountInProjects counts what the deletion of one of the platform's CRDs would take from projects.
func (t *Tenancy) CountInProjects(ctx context.Context, resource schema.GroupResource) (objects, projects int, _ error) {
	stored, err := t.storedOf(ctx, resource)
	holders := sets.New[string]()
	for at := range stored {
		if at.Scope().IsProject() {
			objects++
			holders.Insert(at.Segment)
		}
	}
	return objects, len(holders), err
}

func (s *Store) listForCRDCleanup(ctx context.Context, key string, opts storage.ListOptions, list *unstructured.UnstructuredList) error {
	if apirequest.NamespaceValue(ctx) == "" {
		return s.listNamespacesForCRDCleanup(ctx, list)
	}
	folder, key, err := s.locate(ctx, key, opts.Recursive)
	if err != nil {
		return err
	}
	if err := folder.GetList(ctx, key, opts, list); err != nil {
		return err
	}
	// Upstream deletes by name, and keeps every page until the last.
	for i, whole := range list.Items {
		list.Items[i] = unstructured.Unstructured{}
		list.Items[i].SetName(whole.GetName())
	}
	return nil
}

func (s *Store) listNamespacesForCRDCleanup(ctx context.Context, list *unstructured.UnstructuredList) error {
	stored, err := s.tenancy.storedOf(ctx, s.resource)
	if err != nil {
		return err
	}
	last := ""
	for at := range stored {
		if qualified := at.Segment + "/" + at.Namespace; qualified != last {
			var item unstructured.Unstructured
			item.SetNamespace(qualified)
			list.Items, last = append(list.Items, item), qualified
		}
	}
	return nil
}

// locateForCRDCleanup takes the part of a key that comes after its resource.
func locateForCRDCleanup(ctx context.Context, rest string) (scope.Scope, string, error) {
	segment, namespace, isQualified := strings.Cut(apirequest.NamespaceValue(ctx), "/")
	if !isQualified || !isCRDCleanup(ctx) {
		return scope.Scope{}, "", errors.New("refusing to touch a tenant's objects for a caller with no scope")
	}
	if namespace != "" {
		rest = strings.TrimPrefix(rest, "/"+segment) // Upstream put the qualified namespace in the key.
	}
	return keys.Location{Segment: segment}.Scope(), rest, nil
}
