package mirror

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tenantplane/tenantplane/internal/request/budget"
)

// firstPatience is longer than an event usually takes to arrive.
const firstPatience = 5 * time.Millisecond

// CatchUp waits until the mirror shows every write that was acknowledged before the call,
// on any replica. It returns etcd's revision at the call.
func (m *Mirror) CatchUp(ctx context.Context) (int64, error) {
	latest, err := m.latest(ctx)
	if err != nil {
		return 0, err
	}
	return latest, m.Await(ctx, latest)
}

func (m *Mirror) latest(ctx context.Context) (int64, error) {
	if m.Latest != nil {
		return m.Latest(), nil
	}
	before := m.Revision()
	response, err := m.client.Get(ctx, string(m.Root), clientv3.WithCountOnly())
	if err != nil {
		return 0, err
	}
	if response.Header.Revision < before {
		select {
		case m.wentBack <- struct{}{}:
		default:
		}
		return 0, errWentBack
	}
	return response.Header.Revision, nil
}

// Await waits until the mirror has loaded, and has reached a revision.
func (m *Mirror) Await(ctx context.Context, revision int64) error {
	revision = max(revision, 1)
	if m.Revision() >= revision {
		return nil
	}
	defer budget.Pause(ctx)()
	patience := firstPatience
	impatient := time.NewTimer(patience)
	defer impatient.Stop()
	for {
		m.mu.RLock()
		reached, advanced := m.Revision() >= revision, m.advanced
		m.mu.RUnlock()
		if reached {
			return nil
		}
		select {
		case <-advanced:
		case <-impatient.C:
			// The last write may lie outside the root, where the watch hears nothing of it.
			if m.HasSynced() {
				_ = m.client.RequestProgress(clientv3.WithRequireLeader(ctx)) // Run reports a broken watch.
			}
			patience = min(2*patience, time.Second)
			impatient.Reset(patience)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
