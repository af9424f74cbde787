package storage

import (
	"context"
	"path"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// ObjectsRemaining is the condition in which a CRD that is being deleted names the objects that it waits for.
const ObjectsRemaining = "ObjectsRemaining"

// visibleCRDs shows a project only the definitions of the kinds that it sees, and nothing in them about other projects.
type visibleCRDs struct {
	storage.Interface
	forProjects *objects.Store
	sees        func(context.Context, schema.GroupResource) bool
}

// hideOthersObjects also clears upstream's message, which quotes the errors of deleting other projects' objects.
func hideOthersObjects(object metav1.Object) {
	status := &object.(*apiextensions.CustomResourceDefinition).Status
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c apiextensions.CustomResourceDefinitionCondition) bool { return c.Type == ObjectsRemaining })
	for i, condition := range status.Conditions {
		if condition.Type == apiextensions.Terminating {
			status.Conditions[i].Message = ""
		}
	}
}

func inProject(ctx context.Context) bool {
	s, _ := scope.From(ctx)
	return s.Type == scope.Project
}

func (s visibleCRDs) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	switch {
	case !inProject(ctx):
		return s.Interface.Get(ctx, key, opts, out)
	case !s.sees(ctx, schema.ParseGroupResource(path.Base(key))): // A CRD's name is PLURAL.GROUP.
		return storage.NewKeyNotFoundError(key, 0)
	default:
		return s.forProjects.Get(ctx, key, opts, out)
	}
}

func (s visibleCRDs) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	if inProject(ctx) {
		return s.forProjects.GetList(ctx, key, s.narrow(ctx, opts), list)
	}
	return s.Interface.GetList(ctx, key, opts, list)
}

func (s visibleCRDs) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	if inProject(ctx) {
		return s.forProjects.Watch(ctx, key, s.narrow(ctx, opts))
	}
	return s.Interface.Watch(ctx, key, opts)
}

func (s visibleCRDs) narrow(ctx context.Context, opts storage.ListOptions) storage.ListOptions {
	opts.Predicate.Field = nameFilter{Selector: opts.Predicate.Field, keep: func(name string) bool {
		return s.sees(ctx, schema.ParseGroupResource(name))
	}}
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
