// Package api serves history in the group tenantplane.io.
package api

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strings"

	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/util/dryrun"

	"github.com/tenantplane/tenantplane/internal/history/database"
)

// Upstream tells a resource's verbs from its methods. So each verb is a type, and a resource is a struct of some.

// kind has what every resource needs.
type kind struct {
	empty    runtime.Object
	singular string
}

func kindOf(empty runtime.Object) kind {
	return kind{empty: empty, singular: strings.ToLower(reflect.TypeOf(empty).Elem().Name())}
}

func (k kind) New() runtime.Object     { return k.empty.DeepCopyObject() }
func (k kind) GetSingularName() string { return k.singular }
func (kind) NamespaceScoped() bool     { return false }
func (kind) Destroy()                  {}

// answer is what each verb goes through.
func answer[T runtime.Object](ctx context.Context, a *API, work func() (T, error)) (runtime.Object, error) {
	if a.DB == nil {
		return nil, database.ErrNone
	}
	result, err := work()
	// The database is asked by UID. The mirror is not, and may by now show a later tenant of the name.
	if err := cmp.Or(a.Source.CheckTenantLasts(ctx), err); err != nil {
		return nil, database.ForCaller(ctx, err)
	}
	return result, nil
}

type getter[T runtime.Object] struct {
	api *API
	get func(ctx context.Context, name string) (T, error)
}

func (g getter[T]) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	return answer(ctx, g.api, func() (T, error) { return g.get(ctx, name) })
}

type lister[L runtime.Object] struct {
	rest.TableConvertor
	api   *API
	empty L
	list  func(context.Context, *metainternalversion.ListOptions) (L, error)
}

func (l lister[L]) NewList() runtime.Object { return l.empty.DeepCopyObject() }

func (l lister[L]) List(ctx context.Context, options *metainternalversion.ListOptions) (runtime.Object, error) {
	return answer(ctx, l.api, func() (L, error) { return l.list(ctx, options) })
}

// action carries out what a client has sent. name is empty except for a subresource.
type action[T runtime.Object] func(ctx context.Context, name string, sent T, isDryRun bool) (T, error)

// namedCreator is for a subresource.
type namedCreator[T runtime.Object] struct {
	api *API
	act action[T]
}

func (c namedCreator[T]) Create(
	ctx context.Context, name string, sent runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	return answer(ctx, c.api, func() (none T, _ error) {
		if err := admit(ctx, sent.DeepCopyObject()); err != nil {
			return none, err
		}
		return c.act(ctx, name, sent.(T), dryrun.IsDryRun(options.DryRun))
	})
}

type creator[T runtime.Object] namedCreator[T]

func (c creator[T]) Create(ctx context.Context, sent runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	return namedCreator[T](c).Create(ctx, "", sent, admit, options)
}

// matching applies a list's selectors to items that have no labels, and only their names as fields.
func matching[T any, P interface {
	*T
	metav1.Object
}](items []T, options *metainternalversion.ListOptions) []T {
	byLabel, byField := cmp.Or(options.LabelSelector, labels.Everything()), cmp.Or(options.FieldSelector, fields.Everything())
	return slices.DeleteFunc(append([]T{}, items...), func(item T) bool {
		return !byLabel.Matches(labels.Set{}) || !byField.Matches(fields.Set{metav1.ObjectNameField: P(&item).GetName()})
	})
}
