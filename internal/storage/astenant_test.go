package storage_test

import (
	"context"
	"maps"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/authentication/user"
	upstream "k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// asTenant presents one tenant's storage to upstream's suite, which makes its own
// contexts and compares objects exactly. It removes the stamp only if it is the tenant's.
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

func (s asTenant) unstamp(obj runtime.Object) {
	object, ok := obj.(metav1.Object)
	if !ok {
		return
	}
	if stamp, stamped := object.GetAnnotations()[scope.ProjectAnnotation]; !stamped || stamp != s.tenant.Name {
		return
	}
	annotations := maps.Clone(object.GetAnnotations())
	delete(annotations, scope.ProjectAnnotation)
	if len(annotations) == 0 {
		annotations = nil
	}
	object.SetAnnotations(annotations)
}

func (s asTenant) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	defer s.unstamp(obj)
	defer s.unstamp(out)
	return s.Interface.Create(s.in(ctx), key, obj, out, ttl)
}

func (s asTenant) Get(ctx context.Context, key string, opts upstream.GetOptions, out runtime.Object) error {
	defer s.unstamp(out)
	return s.Interface.Get(s.in(ctx), key, opts, out)
}

func (s asTenant) GetList(ctx context.Context, key string, opts upstream.ListOptions, list runtime.Object) error {
	if err := s.Interface.GetList(s.in(ctx), key, opts, list); err != nil {
		return err
	}
	return meta.EachListItem(list, func(item runtime.Object) error {
		s.unstamp(item)
		return nil
	})
}

func (s asTenant) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *upstream.Preconditions, tryUpdate upstream.UpdateFunc, cached runtime.Object,
) error {
	defer s.unstamp(out)
	onCopies := func(existing runtime.Object, response upstream.ResponseMeta) (runtime.Object, *uint64, error) {
		s.unstamp(existing)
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
	defer s.unstamp(out)
	onUnstamped := func(ctx context.Context, existing runtime.Object) error {
		s.unstamp(existing)
		return validate(ctx, existing)
	}
	return s.Interface.Delete(s.in(ctx), key, out, preconditions, onUnstamped, cached, opts)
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
		s.unstamp(event.Object)
		return event, true
	}), nil
}
