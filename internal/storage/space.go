package storage

import (
	"context"
	"errors"
	"net/http"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

// spaceErrors turns a full database or disk from a bare 500 into advice.
type spaceErrors struct{ storage.Interface }

func (s spaceErrors) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	return explainSpace(s.Interface.Create(ctx, key, obj, out, ttl))
}

func (s spaceErrors) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, cached runtime.Object,
) error {
	return explainSpace(s.Interface.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, tryUpdate, cached))
}

func (s spaceErrors) Delete(
	ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, cached runtime.Object, opts storage.DeleteOptions,
) error {
	return explainSpace(s.Interface.Delete(ctx, key, out, preconditions, validate, cached, opts))
}

func explainSpace(err error) error {
	if errors.Is(err, etcdclient.ErrDiskFull) {
		return apistatus.Errorf(http.StatusInsufficientStorage, "%s", err)
	}
	if errors.Is(err, rpctypes.ErrNoSpace) {
		return apistatus.Errorf(http.StatusInsufficientStorage,
			"the server's database is full, so it can only read, and delete objects that have no finalizer: an operator must free space or raise etcd's quota")
	}
	return err
}
