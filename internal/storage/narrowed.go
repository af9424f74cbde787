package storage

import (
	"cmp"
	"context"
	"errors"
	"strconv"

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

// narrowed shows some requests only a part of a resource's objects.
type narrowed struct {
	storage.Interface
	resource schema.GroupResource
	// partOf returns nil for a request that may have them all.
	partOf func(context.Context) *part
}

// part is what one request may have.
type part struct {
	// has is never asked about an object that cannot be read.
	has func(object metav1.Object, isNew bool) bool
	// rule is what a refused write is told.
	rule string
	// candidates, if set, spares the request the decoding of others' objects. It takes the same keys.
	candidates storage.Interface
}

// organizationsProjects relies on admission, which gives a new Project its label and keeps that from changing.
func organizationsProjects(next storage.Interface, stored *objects.Store) narrowed {
	return narrowed{Interface: next, resource: kinds.Projects, partOf: func(ctx context.Context) *part {
		in := request.Scope(ctx)
		if in.Type != scope.Organization {
			return nil
		}
		label := []byte(strconv.Quote(in.Name))
		return &part{
			has: func(project metav1.Object, _ bool) bool {
				return project.GetLabels()[resourcemanager.OrganizationLabel] == in.Name
			},
			rule:       "this context holds only that organization's own objects",
			candidates: stored.Where(func(_ keys.Location, record *mirror.Record) bool { return objects.MayContain(record, label) }),
		}
	}}
}

// usersObjects reads the CRD each time, so that an open watch follows its annotation.
func (t *Tenancy) usersObjects(next storage.Interface, resource schema.GroupResource) narrowed {
	return narrowed{Interface: next, resource: resource, partOf: func(ctx context.Context) *part {
		in := request.Scope(ctx)
		if in.Type != scope.User {
			return nil
		}
		return &part{rule: "this context holds only that user's own objects", has: func(object metav1.Object, isNew bool) bool {
			crd, found := t.Resolver.CRDs.Find(resource.String())
			custom, isCustom := object.(*unstructured.Unstructured)
			if !found || !isCustom {
				return false
			}
			field, isNarrowed := kinds.UserFieldOf(crd)
			isOwn, isUnclaimed := field.Judge(custom.Object, in.Name)
			// One that names nobody can be created, since a controller may fill that in. Until then it is nobody's to read or change.
			return !isNarrowed || isOwn || isNew && isUnclaimed
		}}
	}}
}

// GuestsRule is what a guest is told of a write that its pass does not cover.
const GuestsRule = "the caller may have only the objects that its rules select"

// guestsObjects holds a guest's request to its pass.
func guestsObjects(next storage.Interface, resource schema.GroupResource) narrowed {
	return narrowed{Interface: next, resource: resource, partOf: func(ctx context.Context) *part {
		pass := request.PassOf(ctx)
		if pass == nil || pass.Filter() == nil {
			return nil
		}
		return &part{rule: GuestsRule, has: func(object metav1.Object, isNew bool) bool { return pass.Filter()(object.GetLabels(), isNew) }}
	}}
}

// throughLens shows one object as a request's lens does. Lists and watches do that themselves, before their selectors apply.
type throughLens struct{ storage.Interface }

func (s throughLens) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	err := s.Interface.Get(ctx, key, opts, out)
	if lens := objects.LensOf(ctx); lens != nil && err == nil {
		lens.EditOf(ctx, nil).Apply(out)
	}
	return err
}

// mayHave takes nil for an object that cannot be read.
func (p *part) mayHave(obj runtime.Object, isNew bool) bool {
	object, isRead := obj.(metav1.Object)
	return p == nil || isRead && p.has(object, isNew)
}

// isStored is false for the empty object that stands for one which does not exist.
func isStored(obj runtime.Object) bool {
	object, isRead := obj.(metav1.Object)
	return !isRead || object.GetResourceVersion() != ""
}

func (s narrowed) checkStored(ctx context.Context, key string, obj runtime.Object) error {
	if isStored(obj) && !s.partOf(ctx).mayHave(obj, false) {
		return storage.NewKeyNotFoundError(key, 0)
	}
	return nil
}

func (s narrowed) checkWritten(ctx context.Context, obj runtime.Object, isNew bool) error {
	if own := s.partOf(ctx); !own.mayHave(obj, isNew) {
		return apierrors.NewForbidden(s.resource, obj.(metav1.Object).GetName(), errors.New(own.rule+", and this would not be one"))
	}
	return nil
}

// narrow changes the options of a list or a watch, and returns the store to ask.
func (s narrowed) narrow(ctx context.Context, opts *storage.ListOptions) storage.Interface {
	own, attributesOf := s.partOf(ctx), opts.Predicate.GetAttrs
	if own == nil {
		return s.Interface
	}
	// Two narrowings never meet in one request, so they can share the field.
	opts.Predicate.Field = fields.AndSelectors(opts.Predicate.Field, fields.OneTermEqualSelector(ownField, "true"))
	opts.Predicate.GetAttrs = func(obj runtime.Object) (labels.Set, fields.Set, error) {
		itsLabels, itsFields, err := attributesOf(obj)
		return itsLabels, fields.Set(labels.Merge(labels.Set(itsFields), labels.Set{ownField: strconv.FormatBool(own.mayHave(obj, false))})), err
	}
	if own.candidates == nil {
		return s.Interface
	}
	return own.candidates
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
	if s.partOf(ctx) == nil {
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
