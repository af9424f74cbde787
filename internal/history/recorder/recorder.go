// Package recorder stores what the mirror hears, and what requests have noted, in batches.
//
// Every replica runs one, and whichever comes first stores a change. So none is lost while any replica that heard it lives, or while etcd has it.
package recorder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/history/activity"
	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/request"
)

const (
	storeEvery = time.Second
	// restFor keeps a tenant that asks all the time from making the batches tiny.
	restFor = 25 * time.Millisecond
	// syncTimeout is how long a request waits for history to be current.
	syncTimeout = 15 * time.Second
	// lastTimeout is how long a server that is stopping waits for the database.
	lastTimeout = 3 * time.Second
	maxEntries  = 4000
)

// Options need all of their fields.
type Options struct {
	whose.Finder
	DB   *database.DB
	Book *activity.Book
	// Installation is the one whose history the database must hold.
	Installation string
	// HasRoom is false while storing more would take the disk that etcd needs.
	HasRoom func() bool
	// OnGrowth is told of each tenant that has gained old values.
	OnGrowth func(database.Tenant)
}

// Recorder must be made before the mirror runs.
type Recorder struct {
	Options
	inbox *inbox
	// syncs takes a channel for the outcome of the next round.
	syncs chan chan error

	// These belong to Run.
	claimed sets.Set[int64]
	// restores is how many of the inbox's have been dealt with. Any other number means that one has yet to be.
	restores       int
	hasSeenWitness bool
	// workingSince is zero after a failure of the database.
	workingSince time.Time
}

// New starts to follow the mirror.
func New(options Options) *Recorder {
	r := &Recorder{
		Options: options, inbox: &inbox{mirror: options.Source.Mirror, isFull: make(chan struct{}, 1)},
		syncs: make(chan chan error, 1024), claimed: sets.New[int64](),
	}
	options.Source.Mirror.SetFollower(r.inbox)
	return r
}

// ErrNoRoom means that the database can be read, and is not being added to.
var ErrNoRoom = fmt.Errorf("%w: its disk is nearly full", database.ErrAway)

// Sync returns etcd's revision at the call, once the database has every change up to it, and this replica's entries.
func (r *Recorder) Sync(ctx context.Context) (revision int64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	if _, err := r.Source.Mirror.CatchUp(ctx); err != nil {
		return 0, err
	}
	revision = r.Source.Mirror.Revision()
	defer request.StandAside(ctx)()
	outcome := make(chan error, 1)
	for asking := r.syncs; ; asking = nil {
		select {
		case asking <- outcome:
		case err := <-outcome:
			if err != nil && !errors.Is(err, database.ErrAway) {
				err = fmt.Errorf("%w: %w", database.ErrAway, err)
			}
			return revision, err
		case <-ctx.Done():
			return 0, fmt.Errorf("%w: it has not caught up", database.ErrAway)
		}
	}
}

// Run needs a mirror that has loaded. When ctx ends it stores what is left, if it can.
func (r *Recorder) Run(ctx context.Context) {
	stored, reported := time.Now(), ""
	for _, what := range []string{"gap", "activity", "value"} {
		metrics.HistoryLosses.WithLabelValues(what).Add(0) // A series that starts at zero lets an alert see the first.
	}
	for waiting := []chan error(nil); ctx.Err() == nil; waiting = r.awaitWork(ctx) {
		err := r.round(ctx)
		for _, outcome := range waiting {
			outcome <- err
		}
		if err == nil {
			stored, reported = time.Now(), ""
		} else if err.Error() != reported && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot record history; will retry")
			reported = err.Error()
		}
		metrics.HistoryLag.WithLabelValues().Set(time.Since(stored).Seconds())
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastTimeout)
	defer cancel()
	if err := r.round(last); err != nil {
		klog.FromContext(ctx).Info("Stopping with history that is not recorded", "reason", err)
	}
}

// awaitWork returns those who wait for the next round.
func (r *Recorder) awaitWork(ctx context.Context) (waiting []chan error) {
	time.Sleep(restFor)
	isFull := r.inbox.isFull
	if r.workingSince.IsZero() {
		isFull = nil
	}
	select {
	case outcome := <-r.syncs:
		waiting = append(waiting, outcome)
	case <-isFull:
	case <-time.After(storeEvery):
	case <-ctx.Done():
	}
	for range len(r.syncs) {
		waiting = append(waiting, <-r.syncs)
	}
	return waiting
}

// round stores everything that had happened when it began.
func (r *Recorder) round(ctx context.Context) (err error) {
	defer func() {
		if errors.Is(err, database.ErrAway) {
			r.workingSince = time.Time{}
		}
	}()
	if !r.HasRoom() {
		return ErrNoRoom
	}
	if err := r.Prepare(ctx); err != nil {
		return err
	}
	for goal := r.Source.Mirror.Revision(); ; {
		b := r.inbox.peek()
		if err := r.connect(ctx, b); err != nil {
			return err
		}
		hasMore, err := r.store(ctx, b)
		if err != nil {
			return err
		}
		r.inbox.drop(b)
		if !hasMore && b.upTo.Revision >= min(goal, r.Source.Mirror.Revision()) {
			return nil
		}
	}
}

// prepareTimeout allows for a migration of the schema.
const prepareTimeout = 5 * time.Minute

// Prepare may be called again until it succeeds.
func (r *Recorder) Prepare(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, prepareTimeout)
	defer cancel()
	if err := r.DB.Prepare(ctx, r.Installation); err != nil {
		return fmt.Errorf("%w: %s: %w", database.ErrAway, r.DB.Location, err)
	}
	return nil
}

// patience is how long the other replicas get to store what only they know, once the database works.
func (r *Recorder) patience() time.Duration {
	if r.Source.Mirror.Embedded != nil {
		return 0 // There are none.
	}
	return 5 * storeEvery
}

var errOvertaken = errors.New("etcd has been restored")

// store reports whether more entries are waiting.
func (r *Recorder) store(ctx context.Context, b batch) (hasMore bool, _ error) {
	rows, err := r.describe(ctx, b.changes)
	if err != nil {
		return false, err
	}
	err = r.Book.Store(maxEntries, func(page activity.Page) error {
		hasMore = !page.IsLast
		r.claimed.Insert(page.Claims...)
		return r.DB.Write(ctx, func(tx *database.Tx) error {
			if tx.Revision < b.after.Revision {
				return errOvertaken
			}
			if err := r.addChanges(tx, rows, b.upTo); err != nil {
				return err
			}
			return r.addEntries(tx, page)
		})
	})
	if err != nil {
		return false, err
	}
	maps.DeleteFunc(r.claimed, func(revision int64, _ sets.Empty) bool { return revision <= b.upTo.Revision })
	for _, row := range rows {
		r.OnGrowth(row.Tenant)
	}
	return hasMore, nil
}

// addChanges passes over those that another replica has added, and claims the ones among them that were made here.
func (r *Recorder) addChanges(tx *database.Tx, rows []database.Change, upTo database.Mark) error {
	// The database claims to cover such a change, and lacks it. So its revisions are from before a restore of etcd.
	if slices.ContainsFunc(rows, func(row database.Change) bool {
		return row.Revision > tx.Witness.Revision && row.Revision <= tx.Revision
	}) {
		r.restores = -1
		return errOvertaken
	}
	rows = slices.DeleteFunc(slices.Clone(rows), func(row database.Change) bool { return row.Revision <= tx.Revision })
	late := slices.DeleteFunc(r.claimed.UnsortedList(), func(revision int64) bool { return revision > tx.Revision })
	if err := cmp.Or(tx.Claim(late), tx.AddChanges(rows)); err != nil {
		return err
	}
	var unclaimed []database.Unclaimed
	for _, row := range rows {
		if !row.IsQuiet && !r.claimed.Has(row.Revision) {
			unclaimed = append(unclaimed, unclaimedOf(r.Source.Mirror.Root, row))
		}
	}
	if upTo.Revision >= tx.Revision {
		tx.Revision, tx.Time = upTo.Revision, max(tx.Time, upTo.Time)
	}
	return tx.AddUnclaimed(unclaimed, time.Now())
}

// addEntries also gives up on the actors of changes that have waited for long enough.
func (r *Recorder) addEntries(tx *database.Tx, page activity.Page) error {
	// Even this replica's own entry can come a moment after its change.
	now, patience := time.Now(), r.patience()+storeEvery
	if !page.IsLast || now.Sub(r.workingSince) < patience {
		return tx.PutEntries(page.Entries, now)
	}
	anonymous, err := tx.TakeUnclaimed(now.Add(-patience))
	if err != nil {
		return err
	}
	return tx.PutEntries(append(anonymous, page.Entries...), now)
}
