package mirror

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tenantplane/tenantplane/internal/request"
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
	// Between two watches, the mirror's revision may be one that a restored etcd has given out again.
	return latest, m.await(ctx, func() bool { return m.isFollowing.Load() && m.Revision() >= latest })
}

func (m *Mirror) latest(ctx context.Context) (int64, error) {
	if m.Embedded != nil {
		return m.Embedded.Revision(), nil
	}
	before := m.Revision()
	response, err := m.client.Get(ctx, string(m.Root), clientv3.WithCountOnly())
	if err != nil {
		return 0, err
	}
	if response.Header.Revision < before {
		if m.Revision() >= before { // Otherwise it has loaded again since.
			signal(m.wentBack)
		}
		return 0, errRestored
	}
	return response.Header.Revision, nil
}

// Await waits until the mirror has loaded, and has reached a revision.
func (m *Mirror) Await(ctx context.Context, revision int64) error {
	return m.await(ctx, func() bool { return m.Revision() >= max(revision, 1) })
}

func (m *Mirror) await(ctx context.Context, isReached func() bool) error {
	if isReached() {
		return nil
	}
	defer request.Pause(ctx)()
	patience := firstPatience
	impatient := time.NewTimer(patience)
	defer impatient.Stop()
	for {
		m.mu.RLock()
		reached, advanced := isReached(), m.advanced
		m.mu.RUnlock()
		if reached {
			return nil
		}
		select {
		case <-advanced:
		case <-impatient.C:
			// The last write may lie outside the root, where the watch hears nothing of it.
			signal(m.wantsProgress)
			patience = min(2*patience, time.Second)
			impatient.Reset(patience)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
