package storage

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// ownField is a made-up field, on which a user's lists and watches select.
const ownField = "tenantplane.io/own"

// usersOwn narrows a custom resource, in the User context, to that user's objects.
//
// An object that names nobody can be created, since a controller may fill the field in. Until then it is nobody's to read or change.
type usersOwn struct {
	storage.Interface
	resource schema.GroupResource
	crdOf    func(schema.GroupResource) (*apiextensionsv1.CustomResourceDefinition, error)
}

func userFrom(ctx context.Context) (string, bool) {
	s := request.Scope(ctx)
	return s.Name, s.Type == scope.User
}

// judge reads the CRD each time, so that an open watch follows its annotation.
func (s usersOwn) judge(obj runtime.Object, user string) (isOwn, isUnclaimed bool) {
	crd, err := s.crdOf(s.resource)
	object, isCustom := obj.(runtime.Unstructured)
	if err != nil || !isCustom {
		return false, false
	}
	field, isNarrowed := kinds.UserFieldOf(crd)
	if !isNarrowed {
		return true, false
	}
	return field.Judge(object.UnstructuredContent(), user)
}

// isStored is false for the empty object that stands for one which does not exist. One that cannot be read is nil.
func isStored(obj runtime.Object) bool {
	object, isRead := obj.(metav1.Object)
	return !isRead || object.GetResourceVersion() != ""
}

func (s usersOwn) checkStored(ctx context.Context, key string, obj runtime.Object) error {
	if user, isNarrowed := userFrom(ctx); isNarrowed && isStored(obj) {
		if isOwn, _ := s.judge(obj, user); !isOwn {
			return storage.NewKeyNotFoundError(key, 0)
		}
	}
	return nil
}

func (s usersOwn) checkWritten(ctx context.Context, obj runtime.Object, isNew bool) error {
	user, isNarrowed := userFrom(ctx)
	if !isNarrowed {
		return nil
	}
	if isOwn, isUnclaimed := s.judge(obj, user); isOwn || isNew && isUnclaimed {
		return nil
	}
	return apierrors.NewForbidden(s.resource, obj.(metav1.Object).GetName(), errors.New("a user's context holds only that user's own objects, and this would not be one"))
}

func (s usersOwn) narrow(ctx context.Context, opts storage.ListOptions) storage.ListOptions {
	user, isNarrowed := userFrom(ctx)
	if !isNarrowed {
		return opts
	}
	attributesOf := opts.Predicate.GetAttrs
	opts.Predicate.Field = fields.AndSelectors(opts.Predicate.Field, fields.OneTermEqualSelector(ownField, "true"))
	opts.Predicate.GetAttrs = func(obj runtime.Object) (labels.Set, fields.Set, error) {
		itsLabels, itsFields, err := attributesOf(obj)
		isOwn, _ := s.judge(obj, user)
		return itsLabels, fields.Set(labels.Merge(labels.Set(itsFields), labels.Set{ownField: strconv.FormatBool(isOwn)})), err
	}
	return opts
}

func (s usersOwn) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	return s.Interface.GetList(ctx, key, s.narrow(ctx, opts), list)
}

func (s usersOwn) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	return s.Interface.Watch(ctx, key, s.narrow(ctx, opts))
}

func (s usersOwn) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	if err := s.Interface.Get(ctx, key, opts, out); err != nil {
		return err
	}
	return s.checkStored(ctx, key, out)
}

func (s usersOwn) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	if err := s.checkWritten(ctx, obj, true); err != nil {
		return err
	}
	return s.Interface.Create(ctx, key, obj, out, ttl)
}

func (s usersOwn) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, cached runtime.Object,
) error {
	if _, isNarrowed := userFrom(ctx); !isNarrowed {
		return s.Interface.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, tryUpdate, cached)
	}
	// Preconditions are checked here, after ownership, as their error quotes the object's UID.
	updateOwn := func(existing runtime.Object, response storage.ResponseMeta) (runtime.Object, *uint64, error) {
		if err := cmp.Or(s.checkStored(ctx, key, existing), preconditions.Check(key, existing)); err != nil {
			return nil, nil, err
		}
		isNew := !isStored(existing)
		updated, ttl, err := tryUpdate(existing, response)
		if err != nil {
			return nil, nil, err
		}
		return updated, ttl, s.checkWritten(ctx, updated, isNew)
	}
	return s.Interface.GuaranteedUpdate(ctx, key, out, ignoreNotFound, nil, updateOwn, cached)
}

func (s usersOwn) Delete(
	ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, cached runtime.Object, opts storage.DeleteOptions,
) error {
	validateOwn := func(inner context.Context, existing runtime.Object) error {
		if err := s.checkStored(ctx, key, existing); err != nil {
			return err
		}
		return validate(inner, existing)
	}
	return s.Interface.Delete(ctx, key, out, preconditions, validateOwn, cached, opts)
}
