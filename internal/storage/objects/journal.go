package objects

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// Journal is told of writes, in the context that made them.
type Journal interface {
	// Covers reports whether it wants those of an object.
	Covers(keys.Location) bool
	// Wrote must not keep the objects, or wait for long.
	Wrote(context.Context, Write)
}

// Write is one that has happened. Old is nil for a creation, and New for a deletion.
type Write struct {
	At       keys.Location
	Revision int64
	// The write that begins a deletion has changed Old in place, so ask WasDeleting and not that.
	Old, New    runtime.Object
	WasDeleting bool
}

func (s *Store) isJournaled(at keys.Location) bool {
	return s.source.Journal != nil && s.source.Journal.Covers(at)
}

// journal takes the object that upstream has answered with, which has the write's revision.
func (s *Store) journal(ctx context.Context, write Write, answer runtime.Object) {
	if s.isJournaled(write.At) {
		write.Revision, _ = parseRevision(answer.(metav1.Object).GetResourceVersion()) // Upstream has just set it.
		s.source.Journal.Wrote(ctx, write)
	}
}

// outcomeTimeout is as long as upstream lets a write run.
const outcomeTimeout = 34 * time.Second

// untilOutcome returns the context for a call to etcd. One that the journal covers goes on when its client hangs up.
// Otherwise a client could make a change, and leave before anybody had learnt whose it was.
func (s Source) untilOutcome(ctx context.Context, key string) (context.Context, context.CancelFunc) {
	if s.Journal == nil || ctx.Err() != nil || !s.Journal.Covers(s.Mirror.Root.Parse(key)) {
		return ctx, func() {}
	}
	return context.WithTimeout(context.WithoutCancel(ctx), outcomeTimeout)
}

func noteShown(ctx context.Context, record *mirror.Record, revision int64) {
	if state := request.From(ctx); state != nil && state.OnShow != nil {
		state.OnShow(record.Key, revision)
	}
}
