package objects

import (
	"context"
	"sort"

	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// pageHeap ends a page of a list that is answered in pages which its client did not ask for.
const pageHeap = 8 << 20

// Pages lets a list that has no limit be worked out a page at a time, by running its handler again for each.
// They all show one revision. Only the request's own goroutine may use it.
type Pages struct {
	// HasMore is true if the last page was not the end.
	HasMore bool

	snapshot mirror.Snapshot
	// after is the last key of the last page.
	after string
}

type pagesKey struct{}

// WithPages makes each list in the returned context give the next page.
func WithPages(ctx context.Context) (context.Context, *Pages) {
	pages := &Pages{}
	return context.WithValue(ctx, pagesKey{}, pages), pages
}

// WithoutPages is for a list that is only part of an answer.
func WithoutPages(ctx context.Context) context.Context {
	return context.WithValue(ctx, pagesKey{}, nil)
}

// Rewind makes the next page the first again, at the same revision.
func (p *Pages) Rewind() { p.after = "" }

// next takes the snapshot for the first page, and returns what is left of it for each later one.
func (p *Pages) next(ctx context.Context, s *Store, query mirror.Query, resourceVersion string) (_ mirror.Snapshot, err error) {
	switch records := p.snapshot.InMemory; {
	case p.snapshot.Revision == 0:
		p.snapshot, err = s.snapshot(ctx, query, resourceVersion)
		return p.snapshot, err
	case records != nil:
		first := sort.Search(len(records), func(i int) bool { return records[i].Key > p.after })
		return mirror.SnapshotOf(records[first:], p.snapshot.Revision), nil
	}
	query.Revision = p.snapshot.Revision
	if p.after != "" {
		query.From = p.after + "\x00"
	}
	return s.snapshot(ctx, query, "")
}
