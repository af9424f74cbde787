package activity

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/metrics"
)

const (
	// repeatsWithin is how soon the same thing must happen again, to be counted in the same entry.
	repeatsWithin = 10 * time.Minute
	// maxOpen bounds each of the two generations of entries that may be repeated.
	maxOpen = 4096
	// While the database is away, entries past summarizeWaiting are summarized, and those past maxWaiting are lost.
	summarizeWaiting, maxWaiting = 50_000, 100_000
	// maxClaims is far more changes than wait for the database anywhere else.
	maxClaims = 1 << 20
)

// Book holds the entries that have yet to be stored, and counts repeats. The zero Book is empty.
type Book struct {
	mu sync.Mutex
	// recent and earlier have the entries that may be repeated. When recent is full or old, it becomes earlier.
	recent, earlier map[fingerprint]*line
	turned          time.Time
	waiting         []*line
	claims          int
	allowances      allowances
}

// line is an entry that may still change.
type line struct {
	database.Entry
	isWaiting bool
	// listed is how many of its repeats have had entries of their own.
	listed int
	// claims are the revisions of its changes, since it was last stored.
	claims []int64
}

// fingerprint is the same for an entry and its repeats.
type fingerprint struct {
	tenant types.UID
	text   string
}

func fingerprintOf(e *database.Entry) fingerprint {
	d := &e.Details
	parts := append(make([]string, 0, 16+len(d.Paths)), e.Verb, e.Actor, e.Resource, e.Namespace, e.Name, d.Subresource, d.Impersonator, d.Provider, d.Client,
		d.Restore, string(d.Cause.UID), strconv.FormatBool(d.IsRefused), strconv.FormatBool(d.IsSummary))
	parts = append(parts, d.Paths...)
	if d.Grant != nil {
		parts = slices.Concat(parts, []string{d.Grant.Role}, d.Grant.Added, []string{""}, d.Grant.Removed)
	}
	return fingerprint{tenant: e.Tenant.UID, text: strings.Join(parts, "\x00")} // No text holds a NUL.
}

// add takes what has just happened once, and how many entries its project may have in a day.
func (b *Book) add(e database.Entry, perDay int64, now time.Time) {
	e.Time, e.LastTime, e.Count = database.TimeOf(now), database.TimeOf(now), 1
	seen := fingerprintOf(&e)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.turnLocked(now)
	listed := 0
	if earlier := b.findLocked(seen, &e); earlier != nil {
		listed = earlier.listed + 1
		if listed >= listedOf(&e) {
			b.repeatLocked(seen, earlier, &e)
			return
		}
	}
	level := b.allowances.spend(&e, len(seen.text), perDay, now)
	if len(b.waiting) >= summarizeWaiting {
		level = max(level, byKind)
	}
	if level != inFull {
		level.summarize(&e)
		seen = fingerprintOf(&e)
		if earlier := b.findLocked(seen, &e); earlier != nil {
			b.repeatLocked(seen, earlier, &e)
			return
		}
	}
	if len(b.waiting) >= maxWaiting {
		metrics.HistoryLosses.WithLabelValues("activity").Inc()
		return
	}
	b.recent[seen] = &line{Entry: e, listed: listed}
	b.touchLocked(b.recent[seen], e.LastRevision)
}

// addInFull neither counts an entry as a repeat nor summarizes it. Something else must bound how many there are.
func (b *Book) addInFull(e database.Entry, now time.Time) {
	e.Time, e.LastTime, e.Count = database.TimeOf(now), database.TimeOf(now), 1
	b.mu.Lock()
	defer b.mu.Unlock()
	b.touchLocked(&line{Entry: e}, e.LastRevision)
}

func (b *Book) turnLocked(now time.Time) {
	if len(b.recent) >= maxOpen || now.Sub(b.turned) > repeatsWithin {
		b.recent, b.earlier, b.turned = map[fingerprint]*line{}, b.recent, now
	}
}

// listedOf is how many entries the same thing gets, before it is only counted. A creation, a deletion or a grant
// repeats only after it has been undone, and one entry would hide which of the two came last.
func listedOf(e *database.Entry) int {
	if e.LastRevision != 0 && !e.Details.IsSummary && (e.Verb != Update || e.Details.Grant != nil) {
		return 3
	}
	return 1
}

// findLocked returns the entry that another repeats, or nil.
func (b *Book) findLocked(seen fingerprint, e *database.Entry) *line {
	l := cmp.Or(b.recent[seen], b.earlier[seen])
	if l == nil || e.Time.Go().Sub(l.LastTime.Go()) > repeatsWithin || e.Time.Go().Sub(l.Time.Go()) > database.MaxSpan {
		return nil
	}
	return l
}

func (b *Book) repeatLocked(seen fingerprint, l *line, e *database.Entry) {
	l.Count++
	l.LastTime, l.LastRevision = max(l.LastTime, e.Time), max(l.LastRevision, e.LastRevision)
	b.recent[seen] = l
	b.touchLocked(l, e.LastRevision)
}

func (b *Book) touchLocked(l *line, revision int64) {
	if revision != 0 && b.claims < maxClaims {
		l.claims = append(l.claims, revision)
		b.claims++
	}
	if !l.isWaiting {
		l.isWaiting, b.waiting = true, append(b.waiting, l)
	}
}

// Page is some entries, on their way to the database.
type Page struct {
	Entries []*database.Entry
	// Claims are the revisions of the changes that they account for.
	Claims []int64
	// IsLast is true if no other entry was waiting.
	IsLast bool
}

// Store hands the oldest entries that wait to store, which gives them their IDs. If that fails, they go on waiting.
// Only one goroutine may call it.
func (b *Book) Store(limit int, store func(Page) error) error {
	b.mu.Lock()
	b.turnLocked(time.Now())
	lines := slices.Clone(b.waiting[:min(len(b.waiting), limit)])
	page, claimed := Page{IsLast: len(lines) == len(b.waiting)}, make([]int, len(lines))
	for i, l := range lines {
		page.Entries, page.Claims, claimed[i] = append(page.Entries, new(l.Entry)), append(page.Claims, l.claims...), len(l.claims)
	}
	b.mu.Unlock()

	err := store(page)

	b.mu.Lock()
	defer b.mu.Unlock()
	for i, l := range lines {
		l.ID = page.Entries[i].ID // Even a transaction that seems to have failed may have stored it.
	}
	if err != nil {
		return err
	}
	b.waiting = slices.Clone(b.waiting[len(lines):])
	for i, l := range lines {
		l.claims, b.claims, l.isWaiting = slices.Clone(l.claims[claimed[i]:]), b.claims-claimed[i], false
		if l.Count != page.Entries[i].Count {
			b.touchLocked(l, 0)
		}
	}
	return nil
}
