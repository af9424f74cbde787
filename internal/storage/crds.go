package storage

import (
	"context"
	"path"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// visibleCRDs shows a project only the definitions of the kinds that it sees.
type visibleCRDs struct {
	storage.Interface
	sees func(context.Context, schema.GroupResource) bool
}

func inProject(ctx context.Context) bool {
	s, _ := scope.From(ctx)
	return s.Type == scope.Project
}

func (s visibleCRDs) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	// A CRD's name is PLURAL.GROUP.
	if inProject(ctx) && !s.sees(ctx, schema.ParseGroupResource(path.Base(key))) {
		return storage.NewKeyNotFoundError(key, 0)
	}
	return s.Interface.Get(ctx, key, opts, out)
}

func (s visibleCRDs) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	return s.Interface.GetList(ctx, key, s.narrow(ctx, opts), list)
}

func (s visibleCRDs) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	return s.Interface.Watch(ctx, key, s.narrow(ctx, opts))
}

func (s visibleCRDs) narrow(ctx context.Context, opts storage.ListOptions) storage.ListOptions {
	if inProject(ctx) {
		opts.Predicate.Field = nameFilter{Selector: opts.Predicate.Field, keep: func(name string) bool {
			return s.sees(ctx, schema.ParseGroupResource(name))
		}}
	}
	return opts
}

// nameFilter is a field selector that also tests the name with a function.
type nameFilter struct {
	fields.Selector
	keep func(name string) bool
}

func (f nameFilter) Empty() bool { return false }

func (f nameFilter) Matches(set fields.Fields) bool {
	return f.Selector.Matches(set) && f.keep(set.Get("metadata.name"))
}
