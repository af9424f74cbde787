// Package computed serves resources that are worked out for each request, and tables of any.
package computed

import (
	"cmp"
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// heapPerItem is about what one item of an answer takes, until it has been sent.
const heapPerItem = 2 << 10

// Object is a pointer to an API object.
type Object interface {
	runtime.Object
	metav1.Object
}

// Resource serves get, list and tables of a resource that is worked out for each request.
type Resource[T Object] struct {
	Table[T]
	Name      schema.GroupResource
	Empty     T
	EmptyList runtime.Object
	Mirror    *mirror.Mirror
	CatchUp   func(context.Context) error
	// Compute returns every item. Given a name, it need return only that one.
	Compute func(ctx context.Context, name string) ([]T, error)
}

var _ interface {
	rest.Storage
	rest.Scoper
	rest.SingularNameProvider
	rest.Getter
	rest.Lister
} = Resource[*tenantplane.Usage]{}

// New returns an empty item.
func (c Resource[T]) New() runtime.Object { return c.Empty.DeepCopyObject() }

// NewList returns an empty list.
func (c Resource[T]) NewList() runtime.Object { return c.EmptyList.DeepCopyObject() }

// NamespaceScoped is false.
func (Resource[T]) NamespaceScoped() bool { return false }

// Destroy has nothing to do.
func (Resource[T]) Destroy() {}

// GetSingularName is for discovery.
func (c Resource[T]) GetSingularName() string { return strings.TrimSuffix(c.Name.Resource, "s") }

func (c Resource[T]) items(ctx context.Context, name string) ([]T, error) {
	if err := c.CatchUp(ctx); err != nil {
		return nil, err
	}
	items, err := c.Compute(ctx, name)
	return items, cmp.Or(c.Mirror.CheckLasts(objects.LifetimeOf(ctx, c.Mirror.Root)), err)
}

// Get works out one item.
func (c Resource[T]) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	items, err := c.items(ctx, name)
	if err != nil {
		return nil, err
	}
	for _, item := range items {
		if item.GetName() == name {
			return item, nil
		}
	}
	return nil, apierrors.NewNotFound(c.Name, name)
}

// List does not page, which the API allows.
func (c Resource[T]) List(ctx context.Context, options *metainternalversion.ListOptions) (runtime.Object, error) {
	byLabel, byField := cmp.Or(options.LabelSelector, labels.Everything()), cmp.Or(options.FieldSelector, fields.Everything())
	name, _ := byField.RequiresExactMatch(metav1.ObjectNameField)
	items, err := c.items(ctx, name)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(items, func(a, b T) int { return cmp.Compare(a.GetName(), b.GetName()) })
	var selected []runtime.Object
	for _, item := range items {
		if byLabel.Matches(labels.Set(item.GetLabels())) && byField.Matches(fields.Set{metav1.ObjectNameField: item.GetName()}) {
			selected = append(selected, item)
		}
	}
	list := c.NewList()
	return list, meta.SetList(list, selected)
}

// MakeRoom is called before each piece of an answer is made, since a tenant chooses how many there are.
func MakeRoom(ctx context.Context, items int) error {
	request.Yield(ctx)
	return cmp.Or(ctx.Err(), request.Hold(ctx, int64(items)*heapPerItem))
}

// Table has the columns after the name.
type Table[T Object] struct {
	Columns []string
	Cells   func(T) []string
}

// ConvertToTable takes an item or a list.
func (t Table[T]) ConvertToTable(_ context.Context, obj, _ runtime.Object) (*metav1.Table, error) {
	converted := &metav1.Table{ColumnDefinitions: []metav1.TableColumnDefinition{{Name: "Name", Type: "string", Format: "name"}}}
	for _, column := range t.Columns {
		converted.ColumnDefinitions = append(converted.ColumnDefinitions, metav1.TableColumnDefinition{Name: column, Type: "string"})
	}
	if versioned, err := meta.CommonAccessor(obj); err == nil {
		converted.ResourceVersion = versioned.GetResourceVersion()
	}
	if list, isList := obj.(metav1.ListInterface); isList {
		converted.Continue, converted.RemainingItemCount = list.GetContinue(), list.GetRemainingItemCount()
	}
	var err error
	converted.Rows, err = metatable.MetaToTableRow(obj, func(item runtime.Object, _ metav1.Object, name, _ string) ([]any, error) {
		cells := []any{name}
		for _, cell := range t.Cells(item.(T)) {
			cells = append(cells, cmp.Or(cell, "-"))
		}
		return cells, nil
	})
	return converted, err
}
