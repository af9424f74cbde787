package mirror

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/metrics"
)

const (
	retryEvery = 200 * time.Millisecond
	// upkeepEvery is how often old history is let go.
	upkeepEvery = 10 * time.Second

	// A watch that has not shown the mirror to be current for minPatience is opened again, most likely on another
	// member of etcd. The patience doubles each time, in case the watch only has much to catch up on.
	minPatience, maxPatience = MaxStaleness / 2, 20 * time.Second
)

var errStalled = errors.New("etcd's watch has stalled")

// Run keeps the mirror current until ctx ends.
func (m *Mirror) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		if m.Await(ctx, 0) == nil {
			running.Go(func() { m.keepProving(ctx) })
			wait.UntilWithContext(ctx, m.upkeep, upkeepEvery)
		}
	})

	mustLoad, patience, lastReported := true, minPatience, ""
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var err error
		if mustLoad {
			err = m.loadAgain(ctx)
		}
		if err == nil {
			began := time.Now()
			err = m.follow(ctx, patience)
			// After any other break, the watch goes on from where it was.
			mustLoad = errors.Is(err, rpctypes.ErrCompacted) || errors.Is(err, errRestored)
			if m.proof.isNewerThan(began) {
				patience, lastReported = minPatience, ""
			} else if errors.Is(err, errStalled) {
				patience = min(2*patience, maxPatience)
			}
		}
		if errors.Is(err, errRestored) {
			m.wasRestored = true
			m.proof.lapse()
		}
		if ctx.Err() == nil && err.Error() != lastReported {
			klog.FromContext(ctx).Info("The mirror has lost touch with etcd, and will try again", "reason", err)
			lastReported = err.Error()
		}
	}, retryEvery)
}

func (m *Mirror) upkeep(context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.history.expire(time.Now())
	metrics.MirrorBytes.Set(float64(m.heldBytes))
	metrics.MirrorUnmeasured.Set(float64(m.unmeasured.total.Load()))
	metrics.HistoryBytes.Set(float64(m.history.bytes))
}

// follow applies etcd's events until the watch breaks or stalls, and says why it did.
//
// It uses the bare stream. etcd's client would resume a broken one in silence, even if etcd has been restored meanwhile.
func (m *Mirror) follow(ctx context.Context, patience time.Duration) error {
	ctx, stop := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	running.Go(func() { stop(m.awaitTrouble(ctx, patience)) })
	// It starts at the last event, and not after it. etcd reports no progress to a watch that starts in the future.
	stream, err := m.openWatch(ctx, m.lastEvent)
	if err == nil {
		running.Go(func() { m.askForProgress(ctx, stream) })
		err = m.receive(ctx, stream)
	}
	stop(err)
	running.Wait()
	return context.Cause(ctx)
}

func (m *Mirror) awaitTrouble(ctx context.Context, patience time.Duration) error {
	for {
		select {
		case <-m.proof.renewed:
			patience = minPatience
		case <-time.After(patience):
			// Embedded etcd has no other member to try, and stands still while it defragments.
			if m.Embedded == nil {
				return errStalled
			}
		case <-m.wentBack:
			return errRestored
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (m *Mirror) openWatch(ctx context.Context, start int64) (etcdserverpb.Watch_WatchClient, error) {
	watches := etcdserverpb.NewWatchClient(m.client.ActiveConnection())
	if m.Embedded != nil {
		watches = m.Embedded.Watches()
	}
	stream, err := watches.Watch(clientv3.WithRequireLeader(ctx), grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return nil, err
	}
	all := Prefix(string(m.Root))
	return stream, stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{
		CreateRequest: &etcdserverpb.WatchCreateRequest{Key: []byte(all.Key), RangeEnd: []byte(all.end()), StartRevision: start, PrevKv: true},
	}})
}

var progressRequest = &etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_ProgressRequest{ProgressRequest: &etcdserverpb.WatchProgressRequest{}}}

func (m *Mirror) askForProgress(ctx context.Context, stream etcdserverpb.Watch_WatchClient) {
	for {
		select {
		case <-m.wantsProgress:
			_ = stream.Send(progressRequest) // Receiving reports a broken stream.
		case <-ctx.Done():
			return
		}
	}
}

func (m *Mirror) receive(ctx context.Context, stream etcdserverpb.Watch_WatchClient) error {
	defer m.setFollowing(false)
	for {
		response, err := stream.Recv()
		switch {
		case err != nil:
		case response.CompactRevision != 0:
			err = rpctypes.ErrCompacted
		case response.Canceled:
			err = fmt.Errorf("etcd ended the watch: %s", response.CancelReason)
		case response.Created:
			// Only now: a later restore would break the stream.
			err = m.checkSamePast(ctx)
			m.setFollowing(err == nil)
		default:
			err = m.apply(response)
		}
		if err != nil {
			return err
		}
	}
}

func (m *Mirror) setFollowing(isFollowing bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.isFollowing.Store(isFollowing)
	m.advanceLocked(m.Revision())
}
