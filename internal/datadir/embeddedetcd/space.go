package embeddedetcd

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

// A defragmentation pauses etcd, so with room to spare it waits until it frees this much.
const worthReclaiming = 64 << 20

// Reclaimer does for embedded etcd what an operator does for a cluster. Upstream's
// storage compacts history every five minutes, but frees no disk, and cannot compact a full database.
type Reclaimer struct {
	Client *clientv3.Client
	// HasRoomFor, if set, is asked before a defragmentation, which writes a copy of the database.
	HasRoomFor func(bytes int64) bool
	compactor  etcdclient.EarlyCompactor
}

// Run reclaims space until ctx ends.
func (r *Reclaimer) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := r.Reclaim(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot reclaim space in embedded etcd")
		}
	}, etcdclient.CheckSpaceEvery)
}

// Reclaim makes one check, and lets writes in again if a full database has room.
func (r *Reclaimer) Reclaim(ctx context.Context) error {
	endpoint := r.Client.Endpoints()[0]
	status, err := r.Client.Status(ctx, endpoint)
	if err != nil {
		return err
	}
	space := etcdclient.SpaceOf((*etcdserverpb.StatusResponse)(status), etcdclient.DefaultQuota)
	if err := r.compactor.Check(ctx, r.Client, space); err != nil {
		return err
	}

	full, quota := space.IsFull, space.Quota
	tight := full || status.DbSize > quota/10*7
	free := status.DbSize - status.DbSizeInUse
	// The server keeps what is left for operators.
	roomBelow := quota / 100 * 95
	hasRoomAgain := full && status.DbSizeInUse < roomBelow
	if r.HasRoomFor != nil && !r.HasRoomFor(status.DbSizeInUse) {
		hasRoomAgain = hasRoomAgain && status.DbSize < roomBelow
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
