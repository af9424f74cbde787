package storage

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// ownField is a made-up field, on which narrowed lists and watches select.
const ownField = "tenantplane.io/own"

// narrowed shows one type of context only its own part of the platform's objects of a resource.
type narrowed struct {
	storage.Interface
	resource schema.GroupResource
	in       scope.Type
	// judge says whether an object is a tenant's own, or else whether it names nobody yet. Such an object can be
	// created, since a controller may fill that in. Until then it is nobody's to read or change.
	judge func(object *unstructured.Unstructured, tenant string) (isOwn, isUnclaimed bool)
	// candidates, if set, spares a tenant the decoding of others' objects. It takes the same keys.
	candidates func(tenant string) storage.Interface
}

// organizationsProjects relies on admission, which gives a new Project its label and keeps that from changing.
func organizationsProjects(next storage.Interface, stored *objects.Store) narrowed {
	return narrowed{
		Interface: next, resource: kinds.Projects, in: scope.Organization,
		judge: func(project *unstructured.Unstructured, organization string) (bool, bool) {
			return project.GetLabels()[resourcemanager.OrganizationLabel] == organization, false
		},
		candidates: func(organization string) storage.Interface {
			label := []byte(strconv.Quote(organization))
			return stored.Where(func(_ keys.Location, record *mirror.Record) bool { return objects.MayContain(record, label) })
		},
	}
}

// usersObjects reads the CRD each time, so that an open watch follows its annotation.
func (t *Tenancy) usersObjects(next storage.Interface, resource schema.GroupResource) narrowed {
	return narrowed{Interface: next, resource: resource, in: scope.User, judge: func(object *unstructured.Unstructured, user string) (bool, bool) {
		crd, found := t.Resolver.CRDs.Find(resource.String())
		if !found {
			return false, false
		}
		if field, isNarrowed := kinds.UserFieldOf(crd); isNarrowed {
			return field.Judge(object.Object, user)
		}
		return true, false
	}}
}

// mayHave takes nil for an object that cannot be read.
func (s narrowed) mayHave(in scope.Scope, obj runtime.Object, isNew bool) bool {
	object, isRead := obj.(*unstructured.Unstructured)
	if in.Type != s.in || !isRead {
		return in.Type != s.in
	}
	isOwn, isUnclaimed := s.judge(object, in.Name)
	return isOwn || isNew && isUnclaimed
}

// isStored is false for the empty object that stands for one which does not exist.
func isStored(obj runtime.Object) bool {
	object, isRead := obj.(metav1.Object)
	return !isRead || object.GetResourceVersion() != ""
}

func (s narrowed) checkStored(ctx context.Context, key string, obj runtime.Object) error {
	if isStored(obj) && !s.mayHave(request.Scope(ctx), obj, false) {
		return storage.NewKeyNotFoundError(key, 0)
	}
	return nil
}

func (s narrowed) checkWritten(ctx context.Context, obj runtime.Object, isNew bool) error {
	if s.mayHave(request.Scope(ctx), obj, isNew) {
		return nil
	}
	whose := strings.ToLower(string(s.in))
	return apierrors.NewForbidden(s.resource, obj.(metav1.Object).GetName(), fmt.Errorf("this context holds only that %s's own objects, and this would not be one", whose))
}

// narrow changes the options of a list or a watch, and returns the store to ask.
func (s narrowed) narrow(ctx context.Context, opts *storage.ListOptions) storage.Interface {
	in, attributesOf := request.Scope(ctx), opts.Predicate.GetAttrs
	if in.Type != s.in {
		return s.Interface
	}
	opts.Predicate.Field = fields.AndSelectors(opts.Predicate.Field, fields.OneTermEqualSelector(ownField, "true"))
	opts.Predicate.GetAttrs = func(obj runtime.Object) (labels.Set, fields.Set, error) {
		itsLabels, itsFields, err := attributesOf(obj)
		return itsLabels, fields.Set(labels.Merge(labels.Set(itsFields), labels.Set{ownField: strconv.FormatBool(s.mayHave(in, obj, false))})), err
	}
	if s.candidates == nil {
		return s.Interface
	}
	return s.candidates(in.Name)
}

func (s narrowed) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	store := s.narrow(ctx, &opts)
	return store.GetList(ctx, key, opts, list)
}

func (s narrowed) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	store := s.narrow(ctx, &opts)
	return store.Watch(ctx, key, opts)
}

func (s narrowed) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	if err := s.Interface.Get(ctx, key, opts, out); err != nil {
		return err
	}
	return s.checkStored(ctx, key, out)
}

func (s narrowed) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	if err := s.checkWritten(ctx, obj, true); err != nil {
		return err
	}
	return s.Interface.Create(ctx, key, obj, out, ttl)
}

func (s narrowed) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, cached runtime.Object,
) error {
	if request.Scope(ctx).Type != s.in {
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

func (s narrowed) Delete(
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
