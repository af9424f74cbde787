package mirror

import (
	"context"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

// Follower hears the writes that etcd has made. A Subscriber also hears those that stand for the difference between two loads.
// It runs under the mirror's lock, so it must be quick, and must not call the mirror.
type Follower interface {
	// Loaded says that the changes which follow are those after a revision. If isRestored, etcd has lost some that it had made.
	Loaded(revision int64, isRestored bool)
	// Changed can read any key, as it is just after the change.
	Changed(at keys.Location, change Change, get func(key string) *Record)
}

// SetFollower must be called before the mirror runs.
func (m *Mirror) SetFollower(follower Follower) { m.follower = follower }

// ProvenAt returns when the mirror was last known to have every write. Any that it hears of later was made after that.
// A Follower may call it.
func (m *Mirror) ProvenAt() time.Time {
	m.proof.mu.Lock()
	defer m.proof.mu.Unlock()
	return m.proof.lastProven
}

// ErrCompacted means that etcd no longer has a revision.
var ErrCompacted = rpctypes.ErrCompacted

// askEvery is how often a replay asks whether etcd has sent everything.
const askEvery = 50 * time.Millisecond

// Replay asks etcd for the changes after one revision and up to another, with their values. Each call of visit has whole revisions.
func (m *Mirror) Replay(ctx context.Context, after, upTo int64, visit func([]Change) error) error {
	// A watch may start at the very revision that etcd has compacted, but would lack the values before it.
	if _, err := m.client.Get(ctx, string(m.Root), clientv3.WithRev(after), clientv3.WithCountOnly()); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	stream, err := m.openWatch(ctx, after+1)
	if err != nil {
		return err
	}
	go wait.UntilWithContext(ctx, func(context.Context) { _ = stream.Send(progressRequest) }, askEvery) // Receiving reports a broken stream.
	for after < upTo {
		response, err := stream.Recv()
		switch {
		case err != nil:
			return err
		case response.CompactRevision != 0:
			return ErrCompacted
		case response.Canceled:
			return fmt.Errorf("etcd ended the watch: %s", response.CancelReason)
		case response.Created:
		case len(response.Events) == 0:
			after = response.Header.Revision
		default:
			after = response.Events[len(response.Events)-1].Kv.ModRevision
			if err := visitEvents(response.Events, upTo, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

func visitEvents(events []*mvccpb.Event, upTo int64, visit func([]Change) error) error {
	var changes []Change
	for _, event := range events {
		change := Change{Revision: event.Kv.ModRevision}
		if change.Revision > upTo {
			break
		}
		if event.Type == mvccpb.PUT {
			change.New = newRecord(event.Kv)
		}
		if event.PrevKv != nil {
			change.Old = newRecord(event.PrevKv)
		} else if change.New == nil || change.New.Created != change.Revision {
			return ErrCompacted
		}
		changes = append(changes, change)
	}
	if len(changes) == 0 {
		return nil
	}
	return visit(changes)
}
