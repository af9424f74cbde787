package recorder

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

const (
	// maxInbox is how much waits in memory. Past it, the changes are read from etcd again.
	maxInbox = 64 << 20
	// maxBatch keeps a transaction short. It is also how much may wait for the next tick.
	maxBatch = 4 << 20
	// heardBytes stands for a change's own memory, and for what its row costs a transaction.
	heardBytes = 1 << 10
)

// heard is a change that has a history.
type heard struct {
	mirror.Change
	// tenant is the Project or the Organization that holds it, as that was then.
	tenant         *mirror.Record
	earliest, time database.Time
}

func (h heard) size() int64 {
	if h.Old == nil {
		return heardBytes
	}
	return heardBytes + h.Old.Size
}

// hear returns false for a change that has no history. get reads a key as it is just after the change.
func hear(root keys.Root, at keys.Location, change mirror.Change, get func(string) *mirror.Record) (heard, bool) {
	holder, hasHistory := whose.HolderOf(at)
	switch {
	case !hasHistory:
		// A suspension comes back with its project.
		return heard{Change: change}, customers.IsSuspension(at)
	case whose.IsTenant(at):
		return heard{Change: change, tenant: cmp.Or(change.New, change.Old)}, true
	default:
		return heard{Change: change, tenant: get(whose.KeyOf(root, holder))}, true
	}
}

// inbox follows the mirror.
type inbox struct {
	mirror *mirror.Mirror
	// isFull is signalled when a batch is waiting.
	isFull chan struct{}

	mu sync.Mutex
	// Every change after since is in waiting.
	since   database.Mark
	waiting []heard
	bytes   int64
	// restores counts the times that etcd has lost its past, and loads those that the mirror has started again.
	restores, loads int
}

func (in *inbox) Loaded(revision int64, isRestored bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.startLocked(revision)
	if isRestored {
		in.restores++
	}
}

func (in *inbox) startLocked(revision int64) {
	in.since, in.waiting, in.bytes = database.Mark{Revision: revision, Time: database.TimeOf(time.Now())}, nil, 0
	in.loads++
}

func (in *inbox) Changed(at keys.Location, change mirror.Change, get func(string) *mirror.Record) {
	h, hasHistory := hear(in.mirror.Root, at, change, get)
	if !hasHistory {
		return
	}
	now := time.Now()
	h.earliest, h.time = database.TimeOf(now), database.TimeOf(now)
	if proven := in.mirror.ProvenAt(); now.Sub(proven) > mirror.MaxStaleness/2 {
		h.earliest = database.TimeOf(proven) // This replica has been cut off, so it may hear of the change long after.
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case change.Revision <= in.since.Revision:
	case in.bytes+h.size() > maxInbox:
		in.startLocked(change.Revision)
	default:
		in.waiting, in.bytes = append(in.waiting, h), in.bytes+h.size()
	}
	if in.bytes > maxBatch {
		select {
		case in.isFull <- struct{}{}:
		default:
		}
	}
}

// batch is every change after one revision and up to another.
type batch struct {
	// after's time is one that no earlier change was made after. upTo's is one that no later change was made before.
	after, upTo     database.Mark
	changes         []heard
	restores, loads int
}

// peek returns the oldest changes, in whole revisions.
func (in *inbox) peek() (b batch) {
	provenAt := database.TimeOf(in.mirror.ProvenAt())
	in.mirror.Paused(func(revision int64) {
		in.mu.Lock()
		defer in.mu.Unlock()
		b = batch{after: in.since, upTo: database.Mark{Revision: revision, Time: provenAt}, restores: in.restores, loads: in.loads}
		b.changes = slices.Clone(firstBatch(in.waiting))
		if rest := in.waiting[len(b.changes):]; len(rest) > 0 {
			b.upTo = database.Mark{Revision: rest[0].Revision - 1, Time: min(rest[0].earliest, provenAt)}
		}
	})
	return b
}

func firstBatch(changes []heard) []heard {
	var bytes int64
	for i, h := range changes {
		if bytes >= maxBatch && h.Revision != changes[i-1].Revision {
			return changes[:i]
		}
		bytes += h.size()
	}
	return changes
}

// drop forgets a batch that has been stored.
func (in *inbox) drop(b batch) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.loads != b.loads {
		return
	}
	for _, h := range b.changes {
		in.bytes -= h.size()
	}
	in.since, in.waiting = database.Mark{Revision: b.upTo.Revision, Time: database.TimeOf(time.Now())}, slices.Clone(in.waiting[len(b.changes):])
}
