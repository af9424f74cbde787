package projectapis

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Pinned returns the own kinds of a request's project. Every call for one request gives the same answer.
func Pinned(ctx context.Context) *APIs {
	if request.From(ctx) != nil {
		if apis, ok := request.Resources(ctx).Defined.(*APIs); ok {
			return apis
		}
	}
	return none
}

// In is Pinned if ctx is that of a request in s, and otherwise Of.
func (i *Index) In(ctx context.Context, s scope.Scope) *APIs {
	if state := request.From(ctx); state != nil && state.Scope == s {
		return Pinned(ctx)
	}
	return i.Of(ctx, s)
}

// ContextOf is Index.ContextFor, for the context of a request.
func ContextOf(ctx context.Context, resource schema.GroupResource) kinds.Context {
	return request.Resources(ctx).ContextFor(resource)
}

type converterKey struct{}

// WithTypeConverter tells admission how to merge into objects of the own kind that a request is for.
func WithTypeConverter(ctx context.Context, converter func() managedfields.TypeConverter) context.Context {
	return context.WithValue(ctx, converterKey{}, converter)
}

// TypeConverterFrom returns nil unless the request is for an own kind.
func TypeConverterFrom(ctx context.Context) managedfields.TypeConverter {
	if converter, ok := ctx.Value(converterKey{}).(func() managedfields.TypeConverter); ok {
		return converter()
	}
	return nil
}
