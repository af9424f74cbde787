package objects

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// Lens is the Pass of a request that only reads, and is shown objects otherwise than they are stored.
// The request's own selectors apply to what it is shown.
type Lens interface {
	// EditOf returns the edit for one project's objects. It takes that project's marker or, outside a circle, nil.
	EditOf(ctx context.Context, marker *mirror.Record) Edit
}

// Edit changes a copy of an object. Watches whose edits are equal share the encoding of an event.
type Edit interface {
	Apply(runtime.Object)
}

// LensOf returns nil for a request that has none.
func LensOf(ctx context.Context) Lens {
	lens, _ := request.PassOf(ctx).(Lens)
	return lens
}

// through takes nil for no lens.
func (s *Store) through(lens Lens) *Store {
	if lens == nil {
		return s
	}
	view := *s
	view.lens = lens
	return &view
}

func (s *Store) editOf(ctx context.Context, record *mirror.Record) Edit {
	if s.lens == nil {
		return nil
	}
	return s.lens.EditOf(ctx, s.markers[mirror.ProjectOf(s.locate(record))])
}

// shown leaves the record's object as it is, since others share it.
func (s *Store) shown(ctx context.Context, record *mirror.Record, object runtime.Object) runtime.Object {
	if edit := s.editOf(ctx, record); edit != nil {
		object = object.DeepCopyObject()
		edit.Apply(object)
	}
	return object
}

// selects reports whether a predicate matches a record's object, as that is shown.
func (s *Store) selects(ctx context.Context, predicate storage.SelectionPredicate, record *mirror.Record, object runtime.Object) bool {
	return s.lens != nil && predicate.Empty() || matches(predicate, s.shown(ctx, record, object))
}
