package projectapis

import (
	"context"
	"net/http"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// A request reads its project's kinds once, as it does its tenant. Otherwise it could be authorized
// for a group that the project owns, and then be served from the platform's group of that name.

type pin struct {
	index *Index
	scope scope.Scope
	apis  atomic.Pointer[APIs]
}

type pinKey struct{}

// WithPin must sit inside the scope filter, and outside authorization.
func (i *Index) WithPin(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if s, _ := scope.From(req.Context()); s.Type == scope.Project {
			req = req.WithContext(context.WithValue(req.Context(), pinKey{}, &pin{index: i, scope: s}))
		}
		next.ServeHTTP(w, req)
	})
}

// Unpinned makes a request see a project with no kinds of its own.
func Unpinned(ctx context.Context) context.Context { return context.WithValue(ctx, pinKey{}, nil) }

// pinFor returns nil unless ctx is that of a request in s.
func pinFor(ctx context.Context, s scope.Scope) *pin {
	if p, _ := ctx.Value(pinKey{}).(*pin); p != nil && p.scope == s {
		return p
	}
	return nil
}

func (p *pin) get(ctx context.Context) *APIs {
	if p.apis.Load() == nil {
		p.apis.CompareAndSwap(nil, p.index.Of(ctx, p.scope))
	}
	return p.apis.Load()
}

// Pinned returns the own kinds of a request's project. Every call for one request gives the same answer.
func Pinned(ctx context.Context) *APIs {
	s, _ := scope.From(ctx)
	if p := pinFor(ctx, s); p != nil {
		return p.get(ctx)
	}
	return none
}

// In is Pinned if ctx is that of a request in s, and otherwise Of.
func (i *Index) In(ctx context.Context, s scope.Scope) *APIs {
	if p := pinFor(ctx, s); p != nil {
		return p.get(ctx)
	}
	return i.Of(ctx, s)
}

// ContextOf is Index.ContextFor, for the context of a request.
func ContextOf(ctx context.Context, resource schema.GroupResource) kinds.Context {
	s, _ := scope.From(ctx)
	if p := pinFor(ctx, s); p != nil {
		return p.index.ContextFor(s, resource)
	}
	return kinds.Context{Scope: s}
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
