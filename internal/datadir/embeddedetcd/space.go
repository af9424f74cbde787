package embeddedetcd

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

const (
	checkSpaceEvery = 3 * time.Second
	// A defragmentation pauses etcd, so with room to spare it waits until it frees this much.
	worthReclaiming = 64 << 20
)

// Reclaimer does for embedded etcd what an operator does for a cluster. Upstream's
// storage compacts history every five minutes, but frees no disk, and cannot compact a full database.
type Reclaimer struct {
	Client *clientv3.Client
	// HasRoomFor, if set, is asked before a defragmentation, which writes a copy of the database.
	HasRoomFor func(bytes int64) bool
	// lastRevision and lastSize are from the last check. Compacting no further leaves watchers time to catch up.
	lastRevision, lastSize int64
	// settledSize is the least that has been in use since the revision that was last compacted.
	settledSize int64
}

// Run reclaims space until ctx ends.
func (r *Reclaimer) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := r.Reclaim(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot reclaim space in embedded etcd")
		}
	}, checkSpaceEvery)
}

// Reclaim makes one check, and lets writes in again if a full database has room.
func (r *Reclaimer) Reclaim(ctx context.Context) error {
	endpoint := r.Client.Endpoints()[0]
	status, err := r.Client.Status(ctx, endpoint)
	if err != nil {
		return err
	}
	full := slices.ContainsFunc(status.Errors, func(problem string) bool {
		return strings.Contains(problem, etcdserverpb.AlarmType_NOSPACE.String())
	})
	quota := status.DbSizeQuota
	tight := full || status.DbSize > quota/10*7
	// A compaction breaks every paged list, so a database that is only large is left alone.
	r.settledSize = min(r.settledSize, status.DbSizeInUse)
	grown := status.DbSizeInUse-r.settledSize > quota/20
	if r.lastRevision > 0 && (full || tight && grown) {
		if _, err := r.Client.Compact(ctx, r.lastRevision, clientv3.WithCompactPhysical()); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
			return err
		}
		r.settledSize = r.lastSize
	}
	r.lastRevision, r.lastSize = status.Header.Revision, status.DbSizeInUse

	free := status.DbSize - status.DbSizeInUse
	hasRoomAgain := full && status.DbSizeInUse < quota/10*8
	if r.HasRoomFor != nil && !r.HasRoomFor(status.DbSizeInUse) {
		hasRoomAgain = hasRoomAgain && status.DbSize < quota/10*8
	} else if hasRoomAgain || tight && free > quota/10 || free > max(status.DbSize/2, worthReclaiming) {
		if _, err := r.Client.Defragment(ctx, endpoint); err != nil {
			return err
		}
		klog.FromContext(ctx).Info("Reclaimed space in embedded etcd", "bytes", free)
	}
	if hasRoomAgain {
		err = r.disarm(ctx)
		klog.FromContext(ctx).Info("Embedded etcd has room again, and takes writes")
	}
	return err
}

// disarm asks whose the alarms are, since one in a restored database is that of the member which was backed up.
func (r *Reclaimer) disarm(ctx context.Context) error {
	raised, err := r.Client.AlarmList(ctx)
	if err != nil {
		return err
	}
	for _, alarm := range raised.Alarms {
		if alarm.Alarm == etcdserverpb.AlarmType_NOSPACE {
			_, failure := r.Client.AlarmDisarm(ctx, &clientv3.AlarmMember{MemberID: alarm.MemberID, Alarm: alarm.Alarm})
			err = errors.Join(err, failure)
		}
	}
	return err
}
