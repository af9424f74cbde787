package storage_test

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/authentication/user"
	upstream "k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// asTenant presents one tenant's storage to upstream's suite, which makes its own
// contexts.
type asTenant struct {
	upstream.Interface
	tenant scope.Scope
}

func (s asTenant) in(ctx context.Context) context.Context { return requestIn(ctx, s.tenant) }

// requestIn is for a tenant that has no object, and so no limits of its own.
func requestIn(ctx context.Context, tenant scope.Scope) context.Context {
	none := func(context.Context, scope.Scope, user.Info) (*tenants.Tenant, error) { return nil, nil }
	return request.Sources{FindTenant: none}.Open(scope.WithScope(ctx, tenant))
}

func (s asTenant) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	return s.Interface.Create(s.in(ctx), key, obj, out, ttl)
}

func (s asTenant) Get(ctx context.Context, key string, opts upstream.GetOptions, out runtime.Object) error {
	return s.Interface.Get(s.in(ctx), key, opts, out)
}

func (s asTenant) GetList(ctx context.Context, key string, opts upstream.ListOptions, list runtime.Object) error {
	return s.Interface.GetList(s.in(ctx), key, opts, list)
}

func (s asTenant) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *upstream.Preconditions, tryUpdate upstream.UpdateFunc, cached runtime.Object,
) error {
	onCopies := func(existing runtime.Object, response upstream.ResponseMeta) (runtime.Object, *uint64, error) {
		updated, ttl, err := tryUpdate(existing, response)
		if err != nil {
			return nil, nil, err
		}
		return updated.DeepCopyObject(), ttl, nil
	}
	return s.Interface.GuaranteedUpdate(s.in(ctx), key, out, ignoreNotFound, preconditions, onCopies, cached)
}

func (s asTenant) Delete(
	ctx context.Context, key string, out runtime.Object, preconditions *upstream.Preconditions,
	validate upstream.ValidateObjectFunc, cached runtime.Object, opts upstream.DeleteOptions,
) error {
	return s.Interface.Delete(s.in(ctx), key, out, preconditions, validate, cached, opts)
}

func (s asTenant) Watch(ctx context.Context, key string, opts upstream.ListOptions) (watch.Interface, error) {
	source, err := s.Interface.Watch(s.in(ctx), key, opts)
	if err != nil {
		return nil, err
	}
	return watch.Filter(source, func(event watch.Event) (watch.Event, bool) {
		if cached, ok := event.Object.(runtime.CacheableObject); ok {
			event.Object = cached.GetObject()
		}
		return event, true
	}), nil
}
