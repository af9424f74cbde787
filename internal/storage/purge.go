package storage

import (
	"context"
	"errors"
	"maps"

	clientv3 "go.etcd.io/etcd/client/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// ContentsOf returns what a tenant stores, with every write that was acknowledged before the call.
func (t *Tenancy) ContentsOf(ctx context.Context, s scope.Scope) (map[schema.GroupResource]usage.Amount, error) {
	if _, err := t.Source.Mirror.CatchUp(ctx); err != nil {
		return nil, err
	}
	return t.Usage.Of(s), nil
}

// Purge deletes whatever keys a project still has, bypassing the API. It does nothing
// unless the Project object is still at projectRevision, so a controller that acts on
// a stale view cannot empty a project that is in use.
func (t *Tenancy) Purge(ctx context.Context, project string, projectRevision int64) error {
	s, root := scope.ForProject(project), t.Source.Mirror.Root
	stored, err := t.ContentsOf(ctx, s)
	if err != nil {
		return err
	}
	unchanged := clientv3.Compare(clientv3.ModRevision(root.Collection(kinds.Projects)+project), "=", projectRevision)
	for _, prefix := range root.PrefixesOf(s, maps.Keys(stored), "") {
		result, err := t.Source.Etcd.KV.Txn(ctx).If(unchanged).Then(clientv3.OpDelete(prefix, clientv3.WithPrefix())).Commit()
		if err != nil {
			return err
		}
		if !result.Succeeded {
			return apierrors.NewConflict(kinds.Projects, project, errors.New("it has changed"))
		}
	}
	return nil
}
