package storage

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// A watcher that falls too far behind, or stays behind, is closed. It then resumes from
// its last resourceVersion, and loses nothing.
const (
	maxBacklog = 1000
	// maxBehind is within the cache's own history, so a backlog pins no object that the cache has let go.
	maxBehind = time.Minute
)

// outBuffer is as many events as upstream's watchers still deliver after Stop.
const outBuffer = 10

// Watch sends initial events from a list of the tenant's keys. The cache's own way
// walks every project's objects.
func (s *projectStore) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	key, opts, err := s.locateRange(ctx, key, opts)
	if err != nil {
		return nil, err
	}
	var initial []watch.Event
	if wantsInitialEvents(opts) {
		initial, opts.ResourceVersion, err = s.initialEvents(ctx, key, opts)
		if err != nil {
			return nil, err
		}
		opts.SendInitialEvents, opts.ResourceVersionMatch = nil, ""
	}
	if tenant, _ := scope.From(ctx); !tenant.IsAllProjects() {
		// Puts the watcher in the cache's trigger index, so other tenants' events never visit it.
		opts.Predicate = requiring(opts.Predicate, fields.OneTermEqualSelector(projectField, segmentFor(tenant)))
		opts.Predicate.IndexFields = []string{projectField}
	}
	source, err := s.Interface.Watch(ctx, key, opts)
	if err != nil {
		return nil, err
	}
	events := make(chan watch.Event, outBuffer)
	watcher := watch.NewProxyWatcher(events)
	go relay(ctx, initial, source, events, watcher.StopChan())
	return watcher, nil
}

func wantsInitialEvents(opts storage.ListOptions) bool {
	if opts.SendInitialEvents != nil {
		return *opts.SendInitialEvents
	}
	return opts.ResourceVersion == "" || opts.ResourceVersion == "0"
}

func (s *projectStore) initialEvents(ctx context.Context, key string, opts storage.ListOptions) ([]watch.Event, string, error) {
	listOpts := storage.ListOptions{ResourceVersion: opts.ResourceVersion, Predicate: opts.Predicate, Recursive: opts.Recursive}
	listOpts.Predicate.Limit, listOpts.Predicate.Continue = 0, ""
	if opts.ResourceVersion != "" {
		listOpts.ResourceVersionMatch = metav1.ResourceVersionMatchNotOlderThan
	}
	list := s.newList()
	if err := s.list(ctx, key, listOpts, list); err != nil {
		return nil, "", err
	}
	items, err := meta.ExtractList(list)
	if err != nil {
		return nil, "", err
	}
	events := make([]watch.Event, 0, len(items)+1)
	for _, item := range items {
		events = append(events, watch.Event{Type: watch.Added, Object: item})
	}
	listed := list.(metav1.ListInterface).GetResourceVersion()
	if opts.SendInitialEvents != nil && opts.Predicate.AllowWatchBookmarks {
		bookmark, err := endOfInitialEvents(s.newObject(), listed)
		if err != nil {
			return nil, "", err
		}
		events = append(events, bookmark)
	}
	return events, listed, nil
}

func endOfInitialEvents(empty runtime.Object, resourceVersion string) (watch.Event, error) {
	empty.(metav1.Object).SetResourceVersion(resourceVersion)
	return watch.Event{Type: watch.Bookmark, Object: empty}, storage.AnnotateInitialEventsEndBookmark(empty)
}

// relay always drains source at once. The cache has one dispatcher for all tenants
// and gives an indexed watcher only ten slots, so a reader that fell behind there
// would hold up every other project's events.
func relay(ctx context.Context, initial []watch.Event, source watch.Interface, out chan<- watch.Event, stop <-chan struct{}) {
	defer close(out)
	defer source.Stop()

	var backlog []watch.Event
	var next *watch.Event
	var overdue <-chan time.Time
	for in := source.ResultChan(); ; {
		switch {
		case next != nil:
		case len(initial) > 0:
			// Listed items share memory with the cache.
			next, initial = initial[0].DeepCopy(), dropFirst(initial)
		case len(backlog) > 0:
			next, backlog = new(backlog[0]), dropFirst(backlog)
		case in == nil:
			return
		}
		if len(backlog) == 0 {
			overdue = nil
		} else if overdue == nil {
			overdue = time.After(maxBehind)
		}
		var send chan<- watch.Event
		var event watch.Event
		if next != nil {
			send, event = out, *next
		}
		select {
		case send <- event:
			next = nil
		case received, ok := <-in:
			if ok && len(backlog) < maxBacklog {
				backlog = append(backlog, received)
				continue
			}
			// What was received is still delivered, so that the client resumes further on.
			source.Stop()
			in = nil
		case <-overdue:
			return
		case <-stop:
			return
		case <-ctx.Done():
			return
		}
	}
}

// dropFirst lets go of the event, and of the array once it is used up.
func dropFirst(events []watch.Event) []watch.Event {
	events[0] = (watch.Event{})
	if len(events) == 1 {
		return nil
	}
	return events[1:]
}
