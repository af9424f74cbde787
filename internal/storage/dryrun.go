package storage

import (
	"cmp"
	"context"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

// CheckLimits returns the refusal that a write would get, and claims nothing. On a create, old is nil.
func (t *Tenancy) CheckLimits(ctx context.Context, at keys.Location, object, old runtime.Object) error {
	put := objects.Put{Key: t.Source.Mirror.Root.Key(at)}
	if !isLimited(t.Source.Mirror.Root.Parse(put.Key)) || tenants.IsServer(request.Caller(ctx)) {
		return nil
	}
	w := &write{Tenancy: t, resource: at.Resource, object: object.(metav1.Object)}
	if before, isUpdate := old.(metav1.Object); isUpdate {
		put.Replaces, _ = strconv.ParseInt(before.GetResourceVersion(), 10, 64) // Storage wrote it.
		w.advancesDeletion = before.GetDeletionTimestamp() != nil && len(w.object.GetFinalizers()) < len(before.GetFinalizers())
	}
	var err error
	put.Size, err = t.storedSize(ctx, at.Resource, put.Key, object)
	if err != nil {
		return err
	}
	more, err := w.growthOf(ctx, put)
	if err != nil {
		return err
	}
	allowances, err := w.check(ctx, put, more)
	for _, allowance := range allowances {
		err = cmp.Or(err, allowance.Check(ctx, more))
	}
	return err
}

func (t *Tenancy) storedSize(ctx context.Context, resource schema.GroupResource, key string, object runtime.Object) (int64, error) {
	object = object.DeepCopyObject()
	object.(metav1.Object).SetResourceVersion("") // It is never stored.
	var encoder runtime.Encoder = unstructured.UnstructuredJSONScheme
	if _, isCustom := object.(runtime.Unstructured); !isCustom {
		codec, _ := t.codecs.Load(resource)
		encoder = codec.(runtime.Encoder)
	}
	encoded, err := runtime.Encode(objects.WithoutStamp(encoder), object)
	if err != nil {
		return 0, err
	}
	return t.Source.StoredSize(ctx, key, encoded)
}
