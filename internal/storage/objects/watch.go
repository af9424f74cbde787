package objects

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
	utilflowcontrol "k8s.io/apiserver/pkg/util/flowcontrol"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

const (
	// outBuffer is as many events as upstream's watchers still deliver after Stop.
	outBuffer = 10
	// maxStall ends a watch whose client takes nothing. It may resume from its last resourceVersion.
	maxStall = time.Minute

	// shortestWatch keeps a watch that is crowded out from ending so soon that client-go would list again.
	shortestWatch = 2 * time.Second

	recheckEvery  = 10 * time.Second
	bookmarkEvery = time.Minute
	// lastBookmarkLead gives a watch that is about to time out a recent revision to resume from.
	lastBookmarkLead = 2 * time.Second
)

// errStopped means that nobody is reading any more.
var errStopped = errors.New("the watch was stopped")

// stream is one watch. Its goroutine decodes that watch's events, so a slow or failing converter holds up no other.
type stream struct {
	*Store
	// request outlasts the stream, whose last events are encoded after it has ended.
	request   context.Context
	predicate storage.SelectionPredicate
	out       chan watch.Event
	stop      context.CancelFunc
	// starting is true while it sends what it started with.
	starting bool

	// awaitingKey is the first record that was skipped because a key service failed. It is tried again at each recheck.
	awaitingKey *mirror.Record
	recheck     <-chan time.Time
	// guest is nil unless the watch is under Terms.
	guest *guestWatch
}

func (w *stream) ResultChan() <-chan watch.Event { return w.out }

func (w *stream) Stop() { w.stop() }

// Watch follows a key or a prefix. A resourceVersion that is too old gets an error event, as from upstream.
func (s *Store) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	span, err := s.span(key, opts.Recursive)
	if err != nil {
		return nil, err
	}
	since, err := parseRevision(opts.ResourceVersion)
	if err != nil {
		return nil, err
	}
	wantsInitial := since == 0
	if opts.SendInitialEvents != nil {
		wantsInitial = *opts.SendInitialEvents
	}
	err = s.awaitStart(ctx, opts.ResourceVersion, since, wantsInitial)
	if ctx.Err() != nil {
		return watch.NewEmptyWatch(), nil //nolint:nilerr // A watch whose time is up just ends.
	}
	if err != nil {
		return nil, err
	}

	spans, audience, terms := append([]mirror.Span{span}, s.also...), s.audienceOf(ctx), termsOf(ctx)
	if terms != nil {
		audience.Circle = terms.Circle()
		for _, key := range terms.Keys() {
			spans = append(spans, mirror.Span{Key: key})
		}
	}
	var initial []*mirror.Record
	var changes *mirror.Watcher
	if wantsInitial || since == 0 {
		initial, changes, err = s.mirror.ListAndWatch(audience, spans...)
	} else {
		changes, err = s.mirror.Watch(since, audience, spans...)
	}
	var startHeap int64
	if err == nil {
		startHeap = heapPerPlace * int64(len(initial)+changes.Replayed)
		if err := request.Hold(ctx, startHeap); err != nil {
			changes.Stop()
			return nil, err
		}
	}
	// The request has started, and gives up its seat. From here on it takes a turn for each event.
	utilflowcontrol.WatchInitialized(ctx)

	w := &stream{Store: s.through(LensOf(ctx)), request: ctx, starting: true, predicate: opts.Predicate, out: make(chan watch.Event, outBuffer)}
	ctx, w.stop = context.WithCancel(ctx)
	go func() {
		defer close(w.out)
		defer w.stop()
		defer context.AfterFunc(s.alive, w.stop)()
		if changes != nil {
			defer changes.Stop()
		}
		if err == nil && terms != nil {
			err = w.becomeGuests(ctx, terms, span, changes)
		}
		if err == nil && wantsInitial {
			err = w.sendInitial(ctx, initial, changes, opts.SendInitialEvents != nil)
		}
		initial = nil
		if err == nil {
			err = w.follow(ctx, changes, func() { request.Budget(ctx).Release(startHeap) })
		}
		w.end(ctx, err)
	}()
	return w, nil
}

// awaitStart waits until the mirror is as fresh as a watch's start must be.
func (s *Store) awaitStart(ctx context.Context, resourceVersion string, since int64, wantsInitial bool) error {
	if err := s.mirror.Await(ctx, 0); err != nil {
		return err
	}
	// A version that the mirror lacks is either very recent, or one that the store never had.
	if (resourceVersion == "" || since > s.mirror.Revision()) && !s.catchUp(ctx) {
		return apierrors.NewTooManyRequests("storage is catching up with etcd", 1)
	}
	if wantsInitial {
		return s.awaitRevision(ctx, since)
	}
	return nil
}

func (w *stream) sendInitial(ctx context.Context, records []*mirror.Record, changes *mirror.Watcher, markEnd bool) error {
	revision := changes.Since
	for record, err := range w.withSmallValues(ctx, records, revision) {
		if err != nil {
			return err
		}
		if changes.IsTenantTooSlow() {
			// The records keep old values in memory, which only the backlog was counting.
			return fmt.Errorf("%w: the objects are changing faster than this watch reads them", mirror.ErrExpired)
		}
		if err := w.sendChange(ctx, mirror.Change{Revision: revision, New: record}, false); err != nil {
			return err
		}
	}
	if !markEnd || !w.predicate.AllowWatchBookmarks {
		return nil
	}
	end := w.bookmark(revision)
	if err := storage.AnnotateInitialEventsEndBookmark(end.Object); err != nil {
		return err
	}
	return w.send(ctx, end)
}

// withSmallValues reads those that the mirror lacks in pages. A large one is read only when its turn comes, since the client may be slow.
func (w *stream) withSmallValues(ctx context.Context, records []*mirror.Record, revision int64) iter.Seq2[*mirror.Record, error] {
	return func(yield func(*mirror.Record, error) bool) {
		for rest := records; len(rest) > 0; {
			small := slices.IndexFunc(rest, isLarge)
			if small < 0 {
				small = len(rest)
			}
			for record, err := range w.mirror.SnapshotOf(ctx, rest[:small], revision).Records {
				if !yield(record, err) {
					return
				}
			}
			if small == len(rest) || !yield(rest[small], nil) {
				return
			}
			rest = rest[small+1:]
		}
	}
}

// follow calls started once it has sent what the watch started with.
func (w *stream) follow(ctx context.Context, changes *mirror.Watcher, started func()) error {
	bookmarkDue, latest, toReplay := w.nextBookmark(ctx), changes.Since, changes.Replayed
	crowdedOut := request.Budget(ctx).CrowdedOut()
	var endDue <-chan time.Time
	var outdated <-chan struct{}
	if state := request.From(ctx); state != nil {
		outdated = state.Outdated
	}
	for {
		if w.starting && toReplay <= 0 {
			w.starting = false
			started()
		}
		wantsBookmark := false
		select {
		case <-crowdedOut:
			crowdedOut, endDue = nil, time.After(shortestWatch)
		case <-endDue:
			return mirror.ErrTooSlow
		case <-outdated:
			return errOtherTerms
		case <-changes.Ready():
		case <-bookmarkDue:
			wantsBookmark, bookmarkDue = true, w.nextBookmark(ctx)
		case <-w.recheck:
			if _, err := w.decode(ctx, w.awaitingKey); err == nil {
				return fmt.Errorf("%w: objects that were skipped can now be read", mirror.ErrExpired)
			}
		case <-ctx.Done():
			return errStopped
		}
		batch, upTo, ended := changes.Take()
		toReplay -= len(batch)
		for i, change := range batch {
			if err := w.sendChange(ctx, change, true); err != nil {
				return err
			}
			batch[i], latest = mirror.Change{}, change.Revision
		}
		if ended != nil {
			return ended
		}
		if wantsBookmark {
			if err := w.send(ctx, w.bookmark(max(upTo, latest))); err != nil {
				return err
			}
		}
	}
}

// nextBookmark returns nil if the watch gets no more.
func (w *stream) nextBookmark(ctx context.Context) <-chan time.Time {
	delay := bookmarkEvery
	if deadline, ok := ctx.Deadline(); ok {
		delay = min(delay, time.Until(deadline)-lastBookmarkLead)
	}
	if !w.predicate.AllowWatchBookmarks || delay <= 0 {
		return nil
	}
	return time.After(delay)
}

func (w *stream) send(ctx context.Context, event watch.Event) error {
	if ctx.Err() != nil {
		return errStopped
	}
	select {
	case w.out <- event:
		return nil
	default:
	}
	select {
	case w.out <- event:
		return nil
	case <-time.After(maxStall):
		return mirror.ErrTooSlow
	case <-ctx.Done():
		return errStopped
	}
}

// end tells the client why the watch is over, unless it can simply resume.
func (w *stream) end(ctx context.Context, reason error) {
	switch {
	case errors.Is(reason, errStopped), errors.Is(reason, mirror.ErrTenantGone), errors.Is(reason, mirror.ErrTooSlow):
		return
	case errors.Is(reason, mirror.ErrExpired), errors.Is(reason, rpctypes.ErrCompacted):
		reason = apierrors.NewResourceExpired(reason.Error())
	}
	_ = w.send(ctx, watch.Event{Type: watch.Error, Object: statusOf(reason)}) // The watch ends either way.
}

func statusOf(err error) *metav1.Status {
	var known apierrors.APIStatus
	if !errors.As(err, &known) {
		known = apierrors.NewInternalError(err)
	}
	return new(known.Status())
}
