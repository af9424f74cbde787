package objects

import (
	"context"
	"errors"
	"sort"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
)

// GetList decodes only as many objects as it takes to fill the page.
func (s *Store) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	var pages *request.Pages
	if state := request.From(ctx); state != nil {
		pages = state.Pages
	}
	if pages != nil && pages.Next != nil {
		return pages.Next(ctx, list)
	}
	span, err := s.span(key, opts.Recursive)
	if err != nil {
		return err
	}
	query := mirror.Query{Span: span, Wanted: max(opts.Predicate.Limit, 0)}
	query.Revision, query.From, err = storage.ValidateListOptions(span.Key, storage.APIObjectVersioner{}, opts)
	if err != nil {
		return err
	}
	view, snapshot, err := s.snapshotForCaller(ctx, query, opts.ResourceVersion)
	if err != nil {
		return s.explainListError(err, query)
	}
	l := listing{Store: view.through(LensOf(ctx)), query: query, opts: opts, pages: pages}
	if pages != nil {
		l.opts.Predicate.Limit = 0 // The only limit here is the one that upstream gives the deletion of a collection.
		pages.Next = func(ctx context.Context, list runtime.Object) error { return l.fillNext(ctx, snapshot, list) }
	}
	return l.fill(ctx, snapshot, list)
}

// listing is one request's list. pages is set if its client has asked for none.
type listing struct {
	*Store
	query mirror.Query
	opts  storage.ListOptions
	pages *request.Pages
}

// fillNext takes what is left of the first page's snapshot.
func (l listing) fillNext(ctx context.Context, first mirror.Snapshot, list runtime.Object) error {
	if records := first.InMemory; records != nil {
		next := sort.Search(len(records), func(i int) bool { return records[i].Key > l.pages.After })
		return l.fill(ctx, l.mirror.SnapshotOf(ctx, records[next:], first.Revision), list)
	}
	l.query.Revision = first.Revision
	if l.pages.After != "" {
		l.query.From = l.pages.After + "\x00"
	}
	rest, err := l.snapshot(ctx, l.query, "")
	if err != nil {
		return l.explainListError(err, l.query)
	}
	return l.fill(ctx, rest, list)
}

func (l listing) fill(ctx context.Context, snapshot mirror.Snapshot, list runtime.Object) error {
	maxHeap := int64(limits.Unlimited)
	if l.pages != nil {
		maxHeap = unaskedPageHeap
	} else if l.opts.Predicate.Limit > 0 {
		maxHeap = maxPageHeap
	}
	page, err := l.fillPage(ctx, snapshot, l.opts.Predicate, maxHeap)
	if err != nil {
		return l.explainListError(err, l.query)
	}
	if l.pages != nil {
		l.pages.After, l.pages.HasMore, page.hasMore = page.lastKey, page.hasMore, false
	}
	next, remaining, err := storage.PrepareContinueToken(page.lastKey, l.query.Span.Key, snapshot.Revision, snapshot.Count, page.hasMore, l.opts)
	if err != nil {
		return err
	}
	if l.keep != nil || page.examined != len(page.items) {
		remaining = nil // The count includes keys that give no item.
	}
	if err := meta.SetList(list, page.items); err != nil {
		return err
	}
	l.opts.Predicate.SetShardInfoOnList(list)
	return storage.APIObjectVersioner{}.UpdateList(list, uint64(snapshot.Revision), next, remaining)
}

// snapshotForCaller also returns the view through which the caller may read it.
func (s *Store) snapshotForCaller(ctx context.Context, query mirror.Query, resourceVersion string) (view *Store, snapshot mirror.Snapshot, err error) {
	view, terms := s, termsOf(ctx)
	if terms != nil && terms.Circle().Name != "" {
		view, snapshot, err = s.circleSnapshot(ctx, terms, query, resourceVersion)
	} else {
		snapshot, err = s.snapshot(ctx, query, resourceVersion)
	}
	if err == nil && terms != nil && query.Revision != 0 {
		err = s.checkTermsAt(ctx, terms, query.Revision)
	}
	return view, snapshot, err
}

// snapshot uses the mirror, which has only the present, unless the query is for an exact revision or a later page.
func (s *Store) snapshot(ctx context.Context, query mirror.Query, resourceVersion string) (mirror.Snapshot, error) {
	atLeast, err := parseRevision(resourceVersion)
	if err != nil {
		return mirror.Snapshot{}, err
	}
	if query.Revision == 0 && query.From == "" && s.held && s.mirror.HasSynced() && (resourceVersion != "" || s.catchUp(ctx)) {
		if err := s.awaitRevision(ctx, atLeast); err != nil {
			return mirror.Snapshot{}, err
		}
		records, revision := s.mirror.List(query.Span)
		return s.mirror.SnapshotOf(ctx, records, revision), s.source.CheckTenantLasts(ctx)
	}
	if query.Revision != 0 {
		if err := s.mirror.CheckLastsSince(LifetimeOf(ctx, s.mirror.Root), query.Revision); err != nil {
			return mirror.Snapshot{}, err
		}
	}
	snapshot, err := s.mirror.ReadEtcd(ctx, query)
	if err == nil && snapshot.Revision < atLeast {
		err = tooLarge(atLeast, snapshot.Revision)
	}
	return snapshot, err
}

type page struct {
	items    []runtime.Object
	examined int
	lastKey  string
	hasMore  bool
}

func (s *Store) fillPage(ctx context.Context, snapshot mirror.Snapshot, predicate storage.SelectionPredicate, maxHeap int64) (p page, _ error) {
	skipped, heapSoFar := 0, int64(0)
	for record, err := range snapshot.Records {
		if err != nil {
			return p, err
		}
		if ctx.Err() != nil {
			return p, storage.NewTimeoutError(s.resourcePrefix, "request did not complete within requested timeout")
		}
		p.examined++
		if !s.keeps(record) {
			request.Yield(ctx)
			continue
		}
		heap, err := s.makeRoomFor(ctx, record)
		if err != nil {
			return p, err
		}
		object, problem := s.decode(ctx, record)
		isInSight := problem == nil && s.isInSight(record, object)
		if isInSight {
			object = s.shown(ctx, record, object)
		}
		switch treatment := s.treatIf(ctx, record, problem); {
		case problem == nil && (!isInSight || !matches(predicate, object)), treatment == Conceal:
			request.Budget(ctx).Release(heap)
			continue
		case treatment == Skip, treatment == Withdraw:
			request.Budget(ctx).Release(heap)
			skipped++
			if skipped <= maxWarnings {
				warnOfSkipped(ctx, problem)
			}
			continue
		case problem != nil && !predicate.Empty():
			// Nobody can tell whether the selector means this object.
			return p, storage.NewInternalError(problem)
		case problem != nil:
			object, err = s.standIn(ctx, record, treatment, problem)
			if err != nil {
				return p, err
			}
		}
		noteShown(ctx, record, snapshot.Revision)
		p.items, p.lastKey, heapSoFar = append(p.items, object), record.Key, heapSoFar+heap
		if int64(len(p.items)) == predicate.Limit || heapSoFar > maxHeap {
			p.hasMore = int64(p.examined) < snapshot.Count
			break
		}
	}
	return p, nil
}

// treatIf spares the objects that can be read the cost of asking.
func (s *Store) treatIf(ctx context.Context, record *mirror.Record, problem error) Treatment {
	if problem == nil {
		return Fail
	}
	return s.treatmentOf(ctx, record)
}

func matches(predicate storage.SelectionPredicate, object runtime.Object) bool {
	matched, err := predicate.Matches(object)
	return matched && err == nil
}

// explainListError starts its messages as upstream does, because clients look for those words.
func (s *Store) explainListError(err error, query mirror.Query) error {
	switch {
	case errors.Is(err, rpctypes.ErrFutureRev):
		return tooLarge(query.Revision, s.mirror.Revision())
	case errors.Is(err, mirror.ErrExpired):
		return apierrors.NewResourceExpired(err.Error())
	case !errors.Is(err, rpctypes.ErrCompacted):
		return err
	case query.From == "":
		return apierrors.NewResourceExpired("The resourceVersion for the provided list is too old.")
	}
	expired := apierrors.NewResourceExpired("The provided continue parameter is too old to display a consistent list result. " +
		"Start the list again, or go on with the token in this response and accept that later pages show later changes.")
	// A revision of -1 asks for the latest.
	expired.ErrStatus.Continue, err = storage.EncodeContinue(query.From, query.Span.Key, -1)
	if err != nil {
		return err
	}
	return expired
}
