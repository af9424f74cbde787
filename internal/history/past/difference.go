package past

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// maxRepeats bounds the changes that are read to show an entry's repeats as one.
const maxRepeats = 1000

// Difference returns an entry's object before and after, if the caller may read it.
func (p Past) Difference(ctx context.Context, access Access, e *database.Entry) (*tenantplane.Difference, error) {
	if e.LastRevision == 0 || e.Details.IsSummary {
		return nil, apierrors.NewBadRequest("this activity is not a change to one stored object")
	}
	last, err := p.DB.NextChange(ctx, e.Tenant.UID, e.LastRevision-1)
	if last == nil && err == nil {
		// An entry can be stored a moment before its change.
		_, failure := p.Sync(ctx)
		last, err = p.DB.NextChange(ctx, e.Tenant.UID, e.LastRevision-1)
		err = cmp.Or(failure, err)
	}
	if last == nil || last.Revision != e.LastRevision {
		return nil, cmp.Or(err, ErrLost)
	}
	at := p.Source.Mirror.Root.Parse(last.Key)
	if at.Scope().IsProject() && at.Scope() != request.Scope(ctx) {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("ask for this in the context of %s", at.Scope()))
	}
	if database.Text(at.Name) != e.Name {
		return nil, ErrLost // One write has deleted many keys.
	}
	if err := access.Check(ctx, "get", at); err != nil {
		return nil, err
	}
	first, err := p.firstOfRepeats(ctx, e, *last)
	if err != nil {
		return nil, err
	}
	var before, after *unstructured.Unstructured
	var beforeErr, afterErr error
	if first.OldRevision != 0 {
		before, beforeErr = p.Replaced(ctx, e.Tenant, first)
	}
	if !last.IsDeletion {
		after, afterErr = p.written(ctx, e.Tenant, *last)
	}
	if err := cmp.Or(beforeErr, afterErr); err != nil {
		return nil, err
	}
	difference := &tenantplane.Difference{OnlyLast: e.Count > 1 && first.Revision == last.Revision}
	difference.Name = e.ID.String()
	difference.Before, difference.After, err = shown(at, before, after)
	return difference, err
}

// firstOfRepeats returns the last, if anybody else's change lies among them.
func (p Past) firstOfRepeats(ctx context.Context, e *database.Entry, last database.Change) (database.Change, error) {
	if e.Count == 1 || e.Count > maxRepeats {
		return last, nil
	}
	var all []database.Change
	for change, err := range p.DB.ChangesOf(ctx, e.Tenant.UID, last.Key, e.Revision-1) {
		if err != nil {
			return last, err
		}
		if change.Revision > last.Revision || int64(len(all)) > e.Count {
			break
		}
		all = append(all, change)
	}
	if int64(len(all)) != e.Count || all[0].Revision != e.Revision {
		return last, nil
	}
	return all[0], nil
}

// written returns the object that a change stored, which is still there or has been replaced by the next.
func (p Past) written(ctx context.Context, tenant database.Tenant, change database.Change) (*unstructured.Unstructured, error) {
	revision := p.Source.Mirror.Revision()
	if record := p.Source.Mirror.Get(change.Key); record != nil && record.Revision == change.Revision {
		return p.Read(ctx, record, revision)
	}
	replaced, err := p.nextReplaced(ctx, tenant, change)
	if !errors.Is(err, ErrLost) {
		return replaced, err
	}
	if _, err := p.Sync(ctx); err != nil {
		return nil, err
	}
	return p.nextReplaced(ctx, tenant, change)
}

func (p Past) nextReplaced(ctx context.Context, tenant database.Tenant, change database.Change) (*unstructured.Unstructured, error) {
	for next, err := range p.DB.ChangesOf(ctx, tenant.UID, change.Key, change.Revision) {
		if err != nil || next.OldRevision != change.Revision {
			return nil, cmp.Or[error](err, ErrLost)
		}
		return p.Replaced(ctx, tenant, next)
	}
	return nil, ErrLost
}

// shown leaves out what changes with every write, and a Secret's values. Either object may be nil.
func shown(at keys.Location, before, after *unstructured.Unstructured) (_, _ *runtime.RawExtension, err error) {
	if at.Resource == kinds.Secrets {
		hideValues(before, after, "data")
		// Tools keep a copy of what they applied in an annotation.
		hideValues(before, after, "metadata", "annotations")
	}
	var sides [2]*runtime.RawExtension
	for i, object := range []*unstructured.Unstructured{before, after} {
		if object == nil {
			continue
		}
		for _, field := range [][]string{{"managedFields"}, {"resourceVersion"}, {"generation"}} {
			unstructured.RemoveNestedField(object.Object, append([]string{"metadata"}, field...)...)
		}
		if len(object.GetAnnotations()) == 0 {
			object.SetAnnotations(nil)
		}
		encoded, failure := object.MarshalJSON()
		sides[i], err = &runtime.RawExtension{Raw: encoded}, errors.Join(err, failure)
	}
	return sides[0], sides[1], err
}

func hideValues(before, after *unstructured.Unstructured, path ...string) {
	valuesOf := func(object *unstructured.Unstructured) map[string]any {
		if object == nil {
			return nil
		}
		field, _, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
		values, _ := field.(map[string]any)
		return values
	}
	was, is := valuesOf(before), valuesOf(after)
	for key, value := range is {
		is[key] = "(hidden)"
		if old, wasSet := was[key]; wasSet && old != value {
			is[key] = "(hidden, and changed)"
		}
	}
	for key := range was {
		was[key] = "(hidden)"
	}
}
