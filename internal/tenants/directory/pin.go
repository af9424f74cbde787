package directory

import (
	"context"
	"sync"

	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// A pin holds the one answer that a request gets about its tenant. Authorization, the
// guard and storage all read it, so a project that is deleted and created again in
// mid-request cannot be authorized as one and written as the other.
type pin struct {
	directory *Directory

	once   sync.Once
	tenant *tenants.Tenant
	err    error
}

type pinKey struct{}

// WithPin prepares a request's context for Pinned. It looks nothing up.
func (d *Directory) WithPin(ctx context.Context) context.Context {
	return context.WithValue(ctx, pinKey{}, &pin{directory: d})
}

// Unpinned makes Pinned find no tenant, and no error.
func Unpinned(ctx context.Context) context.Context { return context.WithValue(ctx, pinKey{}, nil) }

// Pinned returns the tenant of an authenticated request, looking it up on the first
// call. It is nil for scopes that have no object. An error is the request's answer.
func Pinned(ctx context.Context) (*tenants.Tenant, error) {
	p, ok := ctx.Value(pinKey{}).(*pin)
	if !ok {
		return nil, nil
	}
	p.once.Do(func() { p.tenant, p.err = p.resolve(ctx) })
	return p.tenant, p.err
}

func (p *pin) resolve(ctx context.Context) (*tenants.Tenant, error) {
	s, _ := scope.From(ctx)
	caller, _ := request.UserFrom(ctx)
	switch {
	case !tenants.HasObject(s):
		return nil, nil
	case tenants.IsServer(caller):
		// The controllers work in tenants that are not ready, from this same informer.
		if tenant := p.directory.Cached(s); tenant != nil {
			return tenant, nil
		}
		return p.directory.Lookup(ctx, s)
	default:
		return p.directory.AwaitReady(ctx, s)
	}
}
