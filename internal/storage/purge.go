package storage

import (
	"context"
	"errors"
	"maps"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// ErrProjectChanged means that Purge was given a stale project.
var ErrProjectChanged = errors.New("the project has changed")

// Contents says what tenants store, and deletes what a project has left behind.
type Contents struct {
	Etcd   clientv3.KV
	Mirror *mirror.Mirror
	Usage  *usage.Ledger
}

// Of returns what a tenant stores, with every write that was acknowledged before the call.
func (c Contents) Of(ctx context.Context, s scope.Scope) (map[schema.GroupResource]usage.Amount, error) {
	if _, err := c.Mirror.CatchUp(ctx); err != nil {
		return nil, err
	}
	return c.Usage.Of(s), nil
}

// Purge deletes whatever keys a project still has, bypassing the API. It does nothing
// unless the Project object is still at projectRevision, so a controller that acts on
// a stale view cannot empty a project that is in use.
func (c Contents) Purge(ctx context.Context, project string, projectRevision int64) error {
	s, root := scope.ForProject(project), c.Mirror.Root
	stored, err := c.Of(ctx, s)
	if err != nil {
		return err
	}
	unchanged := clientv3.Compare(clientv3.ModRevision(root.Collection(kinds.Projects)+project), "=", projectRevision)
	for _, prefix := range root.PrefixesOf(s, maps.Keys(stored), "") {
		result, err := c.Etcd.Txn(ctx).If(unchanged).Then(clientv3.OpDelete(prefix, clientv3.WithPrefix())).Commit()
		if err != nil {
			return err
		}
		if !result.Succeeded {
			return ErrProjectChanged
		}
	}
	return nil
}
