package mirror

import (
	"cmp"
	"container/heap"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

const (
	// changeOverhead is about what a change takes in memory beside its key and its old value.
	changeOverhead = 200
	// keepFor is as long as etcd keeps its own history. Older changes go once the history is half full.
	keepFor = 5 * time.Minute
)

// cost leaves out the new value, which is in the mirror or is the old value of a later change.
func (c Change) cost() int64 {
	cost := changeOverhead + len(c.Key())
	if c.Old != nil {
		cost += len(c.Old.value)
	}
	return int64(cost)
}

// history holds recent changes, in a log for each tenant. When it is full the largest log
// loses its oldest change, so a tenant that writes heavily pays with its own history.
type history struct {
	limit, bytes int64
	// start is the revision at which the history began.
	start int64
	// forgotten is the last revision that was evicted from any log which has since been dropped.
	forgotten int64

	logs   map[string]*log
	bySize logHeap
}

type log struct {
	entries []entry
	bytes   int64
	// evicted is the last revision that this log may have lost.
	evicted int64
	// largest is the size of the largest value that a change has replaced, if that was large.
	largest map[*collection]int64
	// touched keeps an emptied log, and so its own value of evicted, for as long as a watch is likely to resume.
	touched time.Time
	index   int // In bySize.
}

type entry struct {
	Change
	collection *collection
	at         uint32 // In Unix seconds, which take a sixth of the room of a Time.
	atPlatform bool
}

func newHistory(limit, start int64) *history {
	return &history{limit: limit, start: start, logs: map[string]*log{}}
}

// logName gives an organization a log for its Projects and grants, and each platform-wide kind one for the rest.
func logName(at keys.Location, organization string) string {
	if organization != "" {
		return "organization " + organization // No project has a space in its name.
	}
	return cmp.Or(at.Segment, at.Collection)
}

// logsOf returns the logs that hold the changes in a span, or nil if any may. The watcher may be an organization's.
func logsOf(at keys.Location, organization string) []string {
	switch {
	case at.Resource == kinds.Projects && organization != "":
		return []string{logName(at, organization), logName(at, "")}
	case at.Resource == kinds.Projects,
		at.Segment == "" && kinds.ClassOf(at.CollectionResource()) == kinds.PerProject,
		at.Segment == keys.PlatformSegment && at.Namespace == "":
		return nil
	default:
		return []string{logName(at, organizationOfNamespace(at))}
	}
}

func (h *history) logNamed(name string, now time.Time) *log {
	l := h.logs[name]
	if l == nil {
		l = &log{evicted: h.forgotten}
		h.logs[strings.Clone(name)] = l
		heap.Push(&h.bySize, l)
	}
	l.touched = now
	return l
}

func (h *history) add(at keys.Location, organization string, c *collection, change Change, now time.Time) {
	l := h.logNamed(logName(at, organization), now)
	l.entries = append(l.entries, entry{Change: change, collection: c, at: uint32(now.Unix()), atPlatform: at.Segment == keys.PlatformSegment})
	h.resize(l, change.cost())
	if change.Old != nil && change.Old.Size > max(pageBytes/valuesPage, l.largest[c]) {
		if l.largest == nil {
			l.largest = map[*collection]int64{}
		}
		l.largest[c] = change.Old.Size
	}
	for h.bytes > h.limit {
		h.evictFrom(h.bySize[0])
	}
}

// swap makes the change that wrote a record let go of it. Its cost leaves the record out, as the mirror's.
func (h *history) swap(at keys.Location, old, next *Record) {
	l := h.logs[logName(at, "")]
	if l == nil {
		return
	}
	first := sort.Search(len(l.entries), func(i int) bool { return l.entries[i].Revision >= old.Revision })
	for i := first; i < len(l.entries) && l.entries[i].Revision == old.Revision; i++ {
		if l.entries[i].New != nil && l.entries[i].Key() == old.Key {
			l.entries[i].New = next
		}
	}
}

func (h *history) resize(l *log, by int64) {
	l.bytes, h.bytes = l.bytes+by, h.bytes+by
	heap.Fix(&h.bySize, l.index)
}

func (h *history) evictFrom(l *log) {
	oldest := l.entries[0]
	l.entries[0] = entry{}
	l.entries = l.entries[1:]
	if len(l.entries) == 0 {
		l.entries = nil
	}
	l.evicted = oldest.Revision
	oldest.collection.evicted = max(oldest.collection.evicted, oldest.Revision)
	if oldest.atPlatform {
		oldest.collection.evictedAtPlatform = max(oldest.collection.evictedAtPlatform, oldest.Revision)
	}
	h.resize(l, -oldest.cost())
}

// expire makes room for the tenants that are active now, and drops the logs that idle ones have left empty.
func (h *history) expire(now time.Time) {
	crowded := h.bytes > h.limit/2
	for name, l := range h.logs {
		for crowded && len(l.entries) > 0 && now.Sub(time.Unix(int64(l.entries[0].at), 0)) > keepFor {
			h.evictFrom(l)
		}
		if len(l.entries) == 0 && now.Sub(l.touched) > keepFor {
			h.forgotten = max(h.forgotten, l.evicted)
			heap.Remove(&h.bySize, l.index)
			delete(h.logs, name)
		}
	}
}

// floor returns the earliest revision after which the history has every change to a span, given logsOf it.
func (h *history) floor(at keys.Location, logs []string, c *collection) int64 {
	fromCollection := c.evicted
	if at.Segment == keys.PlatformSegment {
		fromCollection = c.evictedAtPlatform
	}
	if logs == nil {
		return max(h.start, fromCollection)
	}
	var fromLogs int64
	for _, name := range logs {
		evicted := h.forgotten
		if l := h.logs[name]; l != nil {
			evicted = l.evicted
		}
		fromLogs = max(fromLogs, evicted)
	}
	// A change that is lost was evicted from one of these logs, and also from this collection.
	return max(h.start, min(fromLogs, fromCollection))
}

// after returns the changes in a span that came after a revision, given logsOf it. They are in order within each log.
func (h *history) after(revision int64, logs []string, span Span) (changes []Change) {
	collect := func(l *log) {
		first := sort.Search(len(l.entries), func(i int) bool { return l.entries[i].Revision > revision })
		for _, e := range l.entries[first:] {
			if span.contains(e.Key()) {
				changes = append(changes, e.Change)
			}
		}
	}
	if logs == nil {
		for _, l := range h.bySize {
			collect(l)
		}
	}
	for _, name := range logs {
		if l := h.logs[name]; l != nil {
			collect(l)
		}
	}
	return changes
}

func byRevision(a, b Change) int { return cmp.Compare(a.Revision, b.Revision) }

// logHeap has the largest log first.
type logHeap []*log

func (h logHeap) Len() int           { return len(h) }
func (h logHeap) Less(i, j int) bool { return h[i].bytes > h[j].bytes }

func (h logHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *logHeap) Push(item any) {
	l := item.(*log)
	l.index = len(*h)
	*h = append(*h, l)
}

func (h *logHeap) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	*h = slices.Delete(*h, last, last+1)
	return l
}
