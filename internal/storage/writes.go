package storage

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
)

const undoTimeout = 10 * time.Second

// write is one call, which may make several attempts.
type write struct {
	*Tenancy
	resource schema.GroupResource
	object   metav1.Object
	// startsDeletion happens once in an object's life. advancesDeletion may happen for each of its finalizers.
	startsDeletion, advancesDeletion bool
	claims                           []*usage.Claim
}

// Create stores a new object, within its tenant's limits.
func (s *Store) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	folder, key, err := s.locate(ctx, key, false)
	if err != nil {
		return err
	}
	w := &write{Tenancy: s.tenancy, resource: s.resource, object: obj.(metav1.Object)}
	defer w.endClaims(ctx)
	if err := cmp.Or(request.PutBack(ctx, obj), w.checkHome(ctx, folder)); err != nil {
		return err
	}
	if err := folder.Create(objects.WithPutCheck(ctx, w.claimRoom), key, obj, out, ttl); err != nil {
		return explainSpace(err)
	}
	return w.undoIfHomeLeft(ctx, folder, key)
}

// GuaranteedUpdate changes an object, or creates one, within its tenant's limits.
func (s *Store) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, cached runtime.Object,
) error {
	folder, key, err := s.locate(ctx, key, false)
	if err != nil {
		return err
	}
	w := &write{Tenancy: s.tenancy, resource: s.resource}
	defer w.endClaims(ctx)
	var isNew bool
	update := func(existing runtime.Object, response storage.ResponseMeta) (runtime.Object, *uint64, error) {
		w.endClaims(ctx) // The last attempt met a conflict.
		// tryUpdate may change existing in place.
		before := existing.(metav1.Object)
		wasDeleting, finalizers := before.GetDeletionTimestamp() != nil, len(before.GetFinalizers())
		isNew = before.GetResourceVersion() == ""
		updated, ttl, err := tryUpdate(existing, response)
		if err == nil {
			err = request.PutBack(ctx, updated)
		}
		if err != nil {
			return nil, nil, err
		}
		w.object = updated.(metav1.Object)
		w.startsDeletion = !wasDeleting && w.object.GetDeletionTimestamp() != nil
		w.advancesDeletion = w.startsDeletion || wasDeleting && len(w.object.GetFinalizers()) < finalizers
		if isNew {
			err = w.checkHome(ctx, folder)
		}
		return updated, ttl, err
	}
	err = folder.GuaranteedUpdate(objects.WithPutCheck(ctx, w.claimRoom), key, out, ignoreNotFound, preconditions, update, cached)
	if err != nil || !isNew {
		return explainSpace(err)
	}
	return w.undoIfHomeLeft(ctx, folder, key)
}

// Delete removes an object.
func (s *Store) Delete(
	ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, cached runtime.Object, opts storage.DeleteOptions,
) error {
	folder, key, err := s.locate(ctx, key, false)
	if err != nil {
		return err
	}
	return explainSpace(folder.Delete(ctx, key, out, preconditions, validate, cached, opts))
}

// checkHome refuses a new object whose tenant, kind or namespace is going. Admission has checked, but a webhook may have taken long since.
func (w *write) checkHome(ctx context.Context, folder Folder) error {
	if authorizedIn := request.Tenant(ctx); authorizedIn != nil {
		now := w.Directory.Cached(authorizedIn.Scope)
		if now == nil || now.UID != authorizedIn.UID {
			return apistatus.Errorf(http.StatusNotFound, "%s has been deleted", authorizedIn.Scope)
		}
		if err := now.CheckTakesObjects(); err != nil {
			return apistatus.Errorf(http.StatusForbidden, "%s", err)
		}
	}
	if folder.CheckTakes != nil {
		if err := folder.CheckTakes(ctx); err != nil {
			return err
		}
	}
	if w.object.GetNamespace() == "" || w.CheckNamespace == nil {
		return nil
	}
	return w.CheckNamespace(ctx, w.resource, w.object.GetNamespace(), w.object.GetName())
}

// undoIfHomeLeft removes an object whose write raced the deletion of its home, since the
// cleanup may already have passed its key. The write was never acknowledged.
func (w *write) undoIfHomeLeft(ctx context.Context, folder Folder, key string) error {
	refusal := w.checkHome(ctx, folder)
	if refusal == nil {
		return nil
	}
	// The request's own context would be refused once its tenant has gone.
	ctx, cancel := context.WithTimeout(context.Background(), undoTimeout)
	defer cancel()
	sameObject := storage.NewUIDPreconditions(string(w.object.GetUID()))
	err := folder.Delete(ctx, key, folder.NewObject(), sameObject, storage.ValidateAllObjectFunc, nil, storage.DeleteOptions{})
	if err != nil && !storage.IsNotFound(err) && !storage.IsInvalidObj(err) {
		return errors.Join(refusal, err)
	}
	return refusal
}

// explainSpace turns a full database or disk from a bare 500 into advice.
func explainSpace(err error) error {
	switch {
	case errors.Is(err, etcdclient.ErrDiskFull):
		return apistatus.Errorf(http.StatusInsufficientStorage, "%s", err)
	case errors.Is(err, rpctypes.ErrNoSpace):
		return apistatus.Errorf(http.StatusInsufficientStorage,
			"the server's database is full, so it can only read, and delete objects that have no finalizer: an operator must free space or raise etcd's quota")
	default:
		return err
	}
}
