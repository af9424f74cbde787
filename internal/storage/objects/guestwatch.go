package objects

import (
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// guestWatch is what a watch under Terms has beyond any other.
//
// Over a circle, it gains a project's objects when the project joins, and loses them when it leaves. The objects that it gains
// have their true, old, resourceVersions, since no other could be used to update them. A bookmark then brings the client back
// to the present. If the client misses that, it resumes from the past, and checkResumes makes it list again.
type guestWatch struct {
	Terms
	// whole is the store before the circle has narrowed it.
	whole *Store
	span  mirror.Span
	// markers are as they were at the last change that has been sent.
	markers mirror.Markers
}

// becomeGuests comes once the watcher is there, so that no change of the terms can fall in between.
func (w *stream) becomeGuests(ctx context.Context, terms Terms, span mirror.Span, changes *mirror.Watcher) error {
	w.guest = &guestWatch{Terms: terms, whole: w.Store, span: span, markers: changes.Markers}
	if err := w.checkTermsAt(ctx, terms, changes.Since); err != nil || terms.Circle().Name == "" {
		return err
	}
	w.Store = w.within(ctx, terms, changes.Markers)
	return w.checkResumes(ctx, changes)
}

// checkResumes refuses a replay that would show a project which has since left, or could take the client's objects backwards.
func (w *stream) checkResumes(ctx context.Context, changes *mirror.Watcher) error {
	g, replay := w.guest, changes.Replay()
	if len(replay) == 0 {
		return nil
	}
	markers, hasEvents := maps.Clone(g.markers), false
	for _, change := range replay {
		at := w.mirror.Root.Parse(change.Key())
		if !w.mirror.IsMarker(at) {
			hasEvents = hasEvents || markers[mirror.ProjectOf(at)] != nil
			continue
		}
		markers.Set(at.Segment, change.New)
		before := g.SightOf(ctx, change.Old)
		if before.Equal(g.SightOf(ctx, change.New)) {
			continue
		}
		gained, err := w.heldAt(change)
		if err != nil {
			return err
		}
		// The client may have had its version from one of these, and so have been through all the changes before this one.
		mayHaveBeenHere := slices.ContainsFunc(gained, func(r *mirror.Record) bool { return r.Revision == changes.Since })
		if len(before) > 0 || mayHaveBeenHere && hasEvents {
			return errOtherTerms
		}
		hasEvents = hasEvents || len(gained) > 0
	}
	return nil
}

// heldAt returns what a project held of the watch's span when its marker changed.
func (w *stream) heldAt(marking mirror.Change) ([]*mirror.Record, error) {
	part := w.mirror.PartOf(w.guest.span, w.mirror.Root.Parse(marking.Key()).Segment)
	if part.Key == "" {
		return nil, nil
	}
	records, err := w.mirror.ListAt(part, marking.Revision)
	return slices.DeleteFunc(records, func(r *mirror.Record) bool { return !w.guest.whole.keeps(r) }), err
}

// followTerms reports false for a change that is to an ordinary object.
func (w *stream) followTerms(ctx context.Context, change mirror.Change) (isOfTerms bool, _ error) {
	g, key := w.guest, change.Key()
	switch {
	case slices.Contains(g.Keys(), key) && g.HoldWith(ctx, key, change.New):
		return true, nil
	case slices.Contains(g.Keys(), key):
		return true, errOtherTerms
	case g.Circle().Name != "" && w.mirror.IsMarker(w.mirror.Root.Parse(key)):
		return true, w.sendMarking(ctx, change)
	default:
		return false, nil
	}
}

// sendMarking sends what a project's joining, leaving or change of mind makes of its objects.
func (w *stream) sendMarking(ctx context.Context, change mirror.Change) error {
	g := w.guest
	project := w.mirror.Root.Parse(change.Key()).Segment
	defer g.markers.Set(project, change.New)
	after := g.SightOf(ctx, change.New)
	if g.SightOf(ctx, change.Old).Equal(after) {
		return nil
	}
	// A project that leaves keeps its last marker until its objects have been sent, as a lens needs one that counts.
	if len(after) > 0 {
		g.markers.Set(project, change.New)
	}
	records, err := w.heldAt(change)
	if err != nil {
		return err
	}
	for _, record := range records {
		if err := w.sendGainOrLoss(ctx, record, change); err != nil {
			return err
		}
	}
	if !w.predicate.AllowWatchBookmarks {
		return nil
	}
	return w.send(ctx, w.bookmark(change.Revision))
}

func (w *stream) sendGainOrLoss(ctx context.Context, record *mirror.Record, marking mirror.Change) error {
	before, after := w.sightBy(ctx, w.guest, marking.Old, record), w.sightBy(ctx, w.guest, marking.New, record)
	// A loss has the revision before the marker's, so a client that gets only some of them cannot resume past the rest.
	lostAt := marking.Revision - 1
	v, err := w.look(ctx, record, marking.Revision)
	switch {
	case err != nil:
		return err
	case v.problem != nil && before.IsWhole() && len(after) == 0:
		outline, _ := w.outline(ctx, v.record)
		setRevision(outline.(metav1.Object), lostAt)
		return w.send(ctx, watch.Event{Type: watch.Deleted, Object: w.shown(ctx, v.record, outline)})
	case v.problem != nil:
		return w.sendUnreadable(ctx, v, mirror.Change{Revision: marking.Revision, New: record})
	case !w.selects(ctx, w.predicate, v.record, v.object):
		return nil
	}
	labels := v.object.(metav1.Object).GetLabels()
	switch wasShown, isShown := before.Shows(labels), after.Shows(labels); {
	case isShown && !wasShown:
		return w.send(ctx, w.event(ctx, watch.Added, v, record.Revision, false))
	case wasShown && !isShown:
		return w.send(ctx, w.event(ctx, watch.Deleted, v, lostAt, false))
	default:
		return nil
	}
}
