package objects

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/kube/stack"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// version is one side of a change, as a watch sees it.
type version struct {
	record *mirror.Record // With its value. Nil if there is no such side.
	// toQueue is the record that its event holds, and currentAt a revision at which that can be read.
	toQueue   *mirror.Record
	currentAt int64
	object    runtime.Object
	// selected is true if the object could be read, and the watch's selectors match it.
	selected bool
	// problem is why the object could not be read.
	problem error
}

// isLarge picks the values that a watch does not keep once the mirror has dropped them. Nothing counts the events that wait for a client.
func isLarge(record *mirror.Record) bool { return record.Size > mirror.LargeValue }

// look takes a revision at which the record was current.
func (w *stream) look(ctx context.Context, record *mirror.Record, revision int64) (v version, err error) {
	if record == nil {
		return version{}, nil
	}
	defer request.Work(ctx)()
	v.record, err = w.mirror.WithValue(ctx, record, revision)
	if err != nil {
		return version{}, err
	}
	v.toQueue, v.currentAt = v.record, revision
	if isLarge(record) {
		v.toQueue = record
	}
	if w.starting {
		// A live event was just decoded by its write, which waited for room.
		release, err := w.makeRoomInWatch(ctx, v.record)
		if err != nil {
			return version{}, err
		}
		defer release()
	}
	v.object, v.problem = w.decode(ctx, v.record)
	v.selected = v.problem == nil && w.selects(ctx, w.predicate, v.record, v.object) && w.isInSight(v.record, v.object)
	return v, nil
}

// sendChange sends the event that a change makes for this watch, if any. Other watches are likely to want a live one too.
func (w *stream) sendChange(ctx context.Context, change mirror.Change, live bool) error {
	if w.guest != nil {
		if isOfTerms, err := w.followTerms(ctx, change); isOfTerms {
			return err
		}
	}
	if !w.keeps(change.New) && !w.keeps(change.Old) {
		return nil
	}
	after, err := w.look(ctx, change.New, change.Revision)
	if err != nil {
		return err
	}
	if after.problem != nil {
		return w.sendUnreadable(ctx, after, change)
	}
	if after.selected && change.Old != nil && w.predicate.Empty() && !w.mayBeOutOfSight(after.record) {
		return w.send(ctx, w.event(ctx, watch.Modified, after, after.record.Revision, live))
	}
	before, err := w.look(ctx, change.Old, change.Revision-1)
	switch {
	case err != nil:
		return err
	case after.selected && before.selected:
		return w.send(ctx, w.event(ctx, watch.Modified, after, after.record.Revision, live))
	case after.selected:
		return w.send(ctx, w.event(ctx, watch.Added, after, after.record.Revision, live))
	case before.selected:
		return w.send(ctx, w.event(ctx, watch.Deleted, before, change.Revision, live))
	case before.problem != nil && change.New == nil:
		return w.sendUnreadable(ctx, before, change)
	case before.problem != nil && w.treatmentOf(ctx, before.record) == Skip:
		// The client may hold a version from before the one that was skipped, and the selectors now leave the object out.
		return w.send(ctx, w.event(ctx, watch.Deleted, after, change.Revision, live))
	default:
		return nil
	}
}

// sendUnreadable never says that an object has gone while it is still stored, except to withdraw a grant.
func (w *stream) sendUnreadable(ctx context.Context, v version, change mirror.Change) error {
	treatment, gone := w.treatmentOf(ctx, v.record), change.New == nil
	if !gone && treatment != Conceal && needsKeyService(v.record) && w.recheck == nil {
		w.awaitingKey, w.recheck = v.record, time.Tick(recheckEvery)
	}
	switch {
	case treatment == Fail:
		message := v.problem.Error()
		if gone {
			message = "saw a DELETED event, but object data is corrupt: " + message // Upstream's words.
		}
		failure := apistatus.Errorf(http.StatusInternalServerError, "%s", message)
		failure.ErrStatus.Reason = metav1.StatusReasonStoreReadError
		return failure
	case gone && treatment != Conceal, treatment == Withdraw && change.Old != nil:
		outline, _ := w.outline(ctx, v.record)
		setRevision(outline.(metav1.Object), change.Revision)
		return w.send(ctx, watch.Event{Type: watch.Deleted, Object: w.shown(ctx, v.record, outline)})
	default:
		return nil
	}
}

func (w *stream) event(ctx context.Context, kind watch.EventType, v version, revision int64, live bool) watch.Event {
	if w.private {
		setRevision(v.object.(metav1.Object), revision)
		return watch.Event{Type: kind, Object: v.object}
	}
	noteShown(w.request, v.record, revision)
	return watch.Event{Type: kind, Object: &eventObject{
		ctx: w.request, decoder: w.decoder, record: v.toQueue, currentAt: v.currentAt, edit: w.editOf(ctx, v.record), revision: revision, live: live,
	}}
}

// eventObject is an event's object while it waits to be sent. It holds at most the stored bytes, which can be
// a fortieth of the decoded object, and finds that again on the record's shelf.
type eventObject struct {
	ctx     context.Context
	decoder *decoder
	record  *mirror.Record
	// valued is the record with its value, once the event is being sent. That can be read at the revision currentAt.
	valued    *mirror.Record
	currentAt int64
	edit      Edit // Nil with no lens.
	// revision differs from the record's for a deletion.
	revision int64
	live     bool
}

var _ runtime.CacheableObject = &eventObject{}

func (e *eventObject) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

func (e *eventObject) DeepCopyObject() runtime.Object { return e.GetObject() }

func (e *eventObject) GetObject() runtime.Object {
	object, err := e.ownCopy()
	if err != nil {
		return statusOf(err)
	}
	return object
}

func (e *eventObject) load() (err error) {
	if e.valued == nil {
		e.valued, err = e.decoder.mirror.WithValue(e.ctx, e.record, e.currentAt)
	}
	return err
}

func (e *eventObject) ownCopy() (runtime.Object, error) {
	if err := e.load(); err != nil {
		return nil, err
	}
	shared, err := e.decoder.decode(e.ctx, e.valued)
	if err != nil {
		return nil, err
	}
	object := shared.DeepCopyObject()
	setRevision(object.(metav1.Object), e.revision)
	if e.edit != nil {
		e.edit.Apply(object)
	}
	return object, nil
}

// makeRoom waits until this watch may encode the object by itself.
func (e *eventObject) makeRoom() (release func(), _ error) {
	if err := request.Budget(e.ctx).AwaitBuffers(e.ctx, buffersPerByte*e.record.Size); err != nil {
		return nil, err
	}
	if err := e.load(); err != nil {
		return nil, err
	}
	return e.decoder.makeRoomInWatch(e.ctx, e.valued)
}

// CacheEncode encodes a live event once for all the watches that want it in the same form.
func (e *eventObject) CacheEncode(form runtime.Identifier, encode func(runtime.Object, io.Writer) error, out io.Writer) error {
	defer request.Work(e.ctx)()
	encodeTo := func(out io.Writer) error {
		return stack.Aside(func() error {
			object, err := e.ownCopy()
			if err != nil {
				return err
			}
			return encode(object, out)
		})
	}
	if !e.live {
		release, err := e.makeRoom()
		if err != nil {
			return err
		}
		defer release()
		return encodeTo(out)
	}
	// This comes first: whoever reads it gives up their turn, which those who wait for the encoding would keep.
	if err := e.load(); err != nil {
		return err
	}
	type encoding struct {
		decoder  *decoder
		edit     Edit
		form     runtime.Identifier
		revision int64
	}
	encoded, err := mirror.Share(e.record, encoding{decoder: e.decoder, edit: e.edit, form: form, revision: e.revision}, func() ([]byte, error) {
		request.Budget(e.ctx).CountBuffers(buffersPerByte * e.record.Size)
		var buffer bytes.Buffer
		err := encodeTo(&buffer)
		return buffer.Bytes(), err
	})
	if err != nil {
		return err
	}
	_, err = out.Write(encoded)
	return err
}
