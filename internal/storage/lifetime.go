package storage

import (
	"context"
	"errors"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

const undoTimeout = 10 * time.Second

// checkStillExists refuses a request that has outlived the tenant it was authorized in.
func (t *Tenancy) checkStillExists(ctx context.Context) error {
	_, err := t.currentFor(ctx)
	return err
}

func (t *Tenancy) checkAcceptsObjects(ctx context.Context) error {
	current, err := t.currentFor(ctx)
	if err == nil && current != nil && current.Phase.IsDeleting() {
		return apistatus.Errorf(http.StatusForbidden, "%s is being deleted, and takes no new objects", current.Scope)
	}
	return err
}

func (t *Tenancy) currentFor(ctx context.Context) (*tenants.Tenant, error) {
	pinned, err := request.FindTenant(ctx)
	if pinned == nil {
		return nil, err
	}
	current := t.Directory.Cached(pinned.Scope)
	if current == nil || current.UID != pinned.UID {
		return nil, apistatus.Errorf(http.StatusNotFound, "%s has been deleted", pinned.Scope)
	}
	return current, nil
}

// checkHomeOf refuses a new object whose tenant, namespace or own CRD is going. Admission has checked, but a webhook may have taken long since.
func (s *projectStore) checkHomeOf(ctx context.Context, obj runtime.Object) error {
	if err := s.tenancy.checkAcceptsObjects(ctx); err != nil {
		return err
	}
	if s.isOwn && !kinds.IsDefinition(s.resource) {
		if err := s.tenancy.OwnAPIs.CheckTakesObjects(ctx, s.resource); err != nil {
			return err
		}
	}
	object := obj.(metav1.Object)
	if object.GetNamespace() == "" || s.tenancy.CheckNamespace == nil {
		return nil
	}
	return s.tenancy.CheckNamespace(ctx, s.resource, object.GetNamespace(), object.GetName())
}

// undoIfHomeLeft removes an object whose write raced the deletion of its tenant or its namespace, since the
// cleanup may already have passed its key. The write was never acknowledged.
func (s *projectStore) undoIfHomeLeft(ctx context.Context, key string, created runtime.Object) error {
	refusal := s.checkHomeOf(ctx, created)
	if refusal == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), undoTimeout) // The request's own would be refused once its tenant has gone.
	defer cancel()
	sameObject := storage.NewUIDPreconditions(string(created.(metav1.Object).GetUID()))
	err := s.Interface.Delete(ctx, key, s.newObject(), sameObject, storage.ValidateAllObjectFunc, nil, storage.DeleteOptions{})
	if err != nil && !storage.IsNotFound(err) && !storage.IsInvalidObj(err) {
		return errors.Join(refusal, err)
	}
	return refusal
}
