package projectapis

import (
	"context"

	"k8s.io/apimachinery/pkg/util/managedfields"

	"github.com/tenantplane/tenantplane/internal/request"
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
