package objects

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

// LifetimeOf returns that of the tenant in which a request was authorized. Outside a tenant it never ends.
func LifetimeOf(ctx context.Context, root keys.Root) etcdclient.Lifetime {
	tenant := request.Tenant(ctx)
	if tenant == nil {
		return etcdclient.Lifetime{}
	}
	revision, _ := parseRevision(tenant.ResourceVersion) // Storage wrote it.
	return etcdclient.Lifetime{Tenant: tenant.Scope, Key: root.Collection(tenant.Resource()) + tenant.Name, Revision: revision}
}

// CheckTenantLasts comes after a read of the mirror, which may by then show a later tenant of the request's name.
func (s Source) CheckTenantLasts(ctx context.Context) error {
	return s.Mirror.CheckLasts(LifetimeOf(ctx, s.Mirror.Root))
}

// ConfirmTenantLasts is CheckTenantLasts for data that is kept elsewhere. It asks etcd, so the mirror's lag does not matter.
func (s Source) ConfirmTenantLasts(ctx context.Context) error {
	lifetime := LifetimeOf(ctx, s.Mirror.Root)
	if lifetime == (etcdclient.Lifetime{}) {
		return nil
	}
	_, err := s.Etcd.KV.Get(ctx, lifetime.Key, clientv3.WithCountOnly()) // Every read depends on the lifetime.
	return err
}

func (s *Store) audienceOf(ctx context.Context) mirror.Audience {
	caller := request.Caller(ctx)
	return mirror.Audience{Payer: request.Budget(ctx).Backlog(), Lifetime: LifetimeOf(ctx, s.mirror.Root), IsServer: s.private || tenants.IsServer(caller)}
}
