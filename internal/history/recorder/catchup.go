package recorder

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// etcdTimeout bounds one attempt to catch up. The next goes on from where that got to.
const etcdTimeout = time.Minute

// connect brings the database up to where a batch begins: with what etcd still has, or else with a gap.
func (r *Recorder) connect(ctx context.Context, b batch) error {
	state, err := r.DB.State(ctx)
	if err != nil {
		return err
	}
	if r.workingSince.IsZero() {
		r.workingSince = time.Now()
	}
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	isRestored, err := r.isRestored(ctx, state, b)
	if err != nil {
		return err
	}
	switch {
	case state.Revision == 0:
		return r.DB.Write(ctx, func(tx *database.Tx) error {
			if tx.Revision != 0 {
				return nil
			}
			return tx.SkipTo(b.after)
		})
	case isRestored:
		return r.recordRestore(ctx, b)
	}
	// Another replica may still have those changes in memory, with their times.
	for state.Revision < b.after.Revision && time.Since(r.workingSince) < r.patience() && err == nil {
		time.Sleep(4 * restFor)
		state, err = r.DB.State(ctx)
	}
	if err != nil || state.Revision >= b.after.Revision {
		return err
	}
	err = r.replay(ctx, state, b)
	if errors.Is(err, mirror.ErrCompacted) {
		return r.recordGap(ctx, b)
	}
	return err
}

// isRestored reports whether etcd has lost writes that the database has. The mirror notices only a restore that happens while it runs.
func (r *Recorder) isRestored(ctx context.Context, state database.State, b batch) (bool, error) {
	if b.restores != r.restores {
		return true, nil
	}
	if state.Revision > b.upTo.Revision {
		// Most likely another replica is just ahead of this one.
		if latest, err := r.Source.Mirror.CatchUp(ctx); err != nil || state.Revision > latest {
			return err == nil, err
		}
	}
	if r.hasSeenWitness || !state.Witness.IsChange() {
		return false, nil
	}
	isThere := false
	err := r.Source.Mirror.Replay(ctx, state.Witness.Revision-1, state.Witness.Revision, func(changes []mirror.Change) error {
		isThere = slices.ContainsFunc(changes, func(change mirror.Change) bool { return state.Witness.IsOf(change.Key()) })
		return nil
	})
	if err != nil && !errors.Is(err, mirror.ErrCompacted) {
		return false, err
	}
	r.hasSeenWitness = isThere || err != nil // One that has been compacted can tell nothing.
	return !r.hasSeenWitness, nil
}

func (r *Recorder) recordRestore(ctx context.Context, b batch) error {
	err := r.DB.Write(ctx, func(tx *database.Tx) error {
		if err := tx.Rewind(b.after.Revision); err != nil {
			return err
		}
		return tx.SkipTo(b.after)
	})
	if err == nil {
		r.restores = b.restores
		clear(r.claimed)
		reportGap(ctx, "etcd has been restored")
	}
	return err
}

func (r *Recorder) recordGap(ctx context.Context, b batch) error {
	return r.DB.Write(ctx, func(tx *database.Tx) error {
		if tx.Revision >= b.after.Revision {
			return nil
		}
		reportGap(ctx, "etcd has compacted changes that were not recorded")
		return tx.SkipTo(b.after)
	})
}

func reportGap(ctx context.Context, reason string) {
	metrics.HistoryLosses.WithLabelValues("gap").Inc()
	klog.FromContext(ctx).Info("History has a gap, and no project can be restored to before it", "reason", reason)
}

// replay reads the changes from etcd, which does not say when each was made.
func (r *Recorder) replay(ctx context.Context, state database.State, next batch) error {
	reached := state.Revision
	storeUpTo := func(revision int64, changes []heard) error {
		_, err := r.store(ctx, batch{after: database.Mark{Revision: reached}, upTo: database.Mark{Revision: revision}, changes: changes})
		reached = revision
		return err
	}
	past := &pastTenants{mirror: r.Source.Mirror, known: map[string]*mirror.Record{}}
	err := r.Source.Mirror.Replay(ctx, state.Revision, next.after.Revision, func(changes []mirror.Change) error {
		all, err := past.hearAll(ctx, changes, state.Time, next.after.Time)
		for err == nil && len(all) > 0 {
			some := firstBatch(all)
			all, err = all[len(some):], storeUpTo(some[len(some)-1].Revision, some)
		}
		return err
	})
	if err != nil {
		return err
	}
	return storeUpTo(next.after.Revision, nil)
}

// pastTenants knows which Project or Organization had a name, as a replay goes on.
type pastTenants struct {
	mirror *mirror.Mirror
	known  map[string]*mirror.Record
}

func (p *pastTenants) hearAll(ctx context.Context, changes []mirror.Change, earliest, latest database.Time) (all []heard, err error) {
	for _, change := range changes {
		at := p.mirror.Root.Parse(change.Key())
		if whose.IsTenant(at) {
			p.known[change.Key()] = change.New
		}
		h, hasHistory := hear(p.mirror.Root, at, change, func(key string) *mirror.Record {
			if _, isKnown := p.known[key]; !isKnown {
				p.known[key], _, err = p.mirror.GetFromEtcd(ctx, key, change.Revision)
			}
			return p.known[key]
		})
		if err != nil {
			return nil, err
		}
		if hasHistory {
			h.earliest, h.time = earliest, latest
			all = append(all, h)
		}
	}
	return all, nil
}
