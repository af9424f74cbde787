package main

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

const keyPrefix = "/notes.example.com/notes"

// tenantPrefix puts the tenant in every key. It comes from the user's extras, which only
// the front proxy can set, and never from anything in the object.
func tenantPrefix(ctx context.Context) (string, error) {
	caller, ok := request.UserFrom(ctx)
	if !ok {
		return keyPrefix, nil // The server itself, counting all objects.
	}
	tenant, err := scope.FromExtras(caller.GetExtra())
	return keyPrefix + "/" + string(tenant.Type) + ":" + tenant.Name, err
}

func newStore(options generic.RESTOptionsGetter) (*registry.Store, error) {
	resource, strategy := groupVersion.WithResource("notes").GroupResource(), noteStrategy{
		ObjectTyper: scheme, NameGenerator: names.SimpleNameGenerator,
	}
	store := &registry.Store{
		NewFunc:                   func() runtime.Object { return &Note{} },
		NewListFunc:               func() runtime.Object { return &NoteList{} },
		DefaultQualifiedResource:  resource,
		SingularQualifiedResource: groupVersion.WithResource("note").GroupResource(),
		TableConvertor:            rest.NewDefaultTableConvertor(resource),
		CreateStrategy:            strategy, UpdateStrategy: strategy, DeleteStrategy: strategy,
		KeyRootFunc: func(ctx context.Context) string {
			prefix, _ := tenantPrefix(ctx) // With bad extras it is a prefix that nothing was written under.
			return registry.NamespaceKeyRootFunc(ctx, prefix)
		},
		KeyFunc: func(ctx context.Context, name string) (string, error) {
			prefix, err := tenantPrefix(ctx)
			if err != nil {
				return "", err
			}
			return registry.NamespaceKeyFunc(ctx, prefix, name)
		},
	}
	return store, store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: options})
}

// noteStrategy accepts any note.
type noteStrategy struct {
	runtime.ObjectTyper
	names.NameGenerator
}

func (noteStrategy) NamespaceScoped() bool                                     { return true }
func (noteStrategy) AllowCreateOnUpdate(context.Context) bool                  { return false }
func (noteStrategy) AllowUnconditionalUpdate(context.Context) bool             { return true }
func (noteStrategy) Canonicalize(runtime.Object)                               {}
func (noteStrategy) PrepareForCreate(context.Context, runtime.Object)          {}
func (noteStrategy) PrepareForUpdate(_ context.Context, _, _ runtime.Object)   {}
func (noteStrategy) Validate(context.Context, runtime.Object) field.ErrorList  { return nil }
func (noteStrategy) WarningsOnCreate(context.Context, runtime.Object) []string { return nil }
func (noteStrategy) ValidateUpdate(_ context.Context, _, _ runtime.Object) field.ErrorList {
	return nil
}
func (noteStrategy) WarningsOnUpdate(_ context.Context, _, _ runtime.Object) []string { return nil }
