package usage

import (
	"context"
	"errors"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// ErrProjectChanged means that Purge was given a stale project.
var ErrProjectChanged = errors.New("the project has changed")

// Purge deletes whatever keys a project still has, bypassing the API. It does nothing
// unless the Project object is still at projectRevision, so a controller that acts on
// a stale view cannot empty a project that is in use.
func (t *Tracker) Purge(ctx context.Context, project string, projectRevision int64) error {
	if _, err := t.CatchUp(ctx); err != nil {
		return err
	}
	unchanged := clientv3.Compare(clientv3.ModRevision(t.prefix+kinds.StoragePrefix(kinds.Projects)+"/"+project), "=", projectRevision)
	for resource := range t.Of(scope.ForProject(project)) {
		keys := t.prefix + kinds.StoragePrefix(resource) + "/" + project + "/"
		result, err := t.client.Txn(ctx).If(unchanged).Then(clientv3.OpDelete(keys, clientv3.WithPrefix())).Commit()
		if err != nil {
			return err
		}
		if !result.Succeeded {
			return ErrProjectChanged
		}
	}
	return nil
}
