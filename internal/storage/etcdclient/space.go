package etcdclient

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tenantplane/tenantplane/internal/tenants/limits"
)

// ErrDiskFull refuses a write that embedded etcd's disk may have no room for.
var ErrDiskFull = errors.New("the server's disk is full, so it cannot take this write: an operator must free space on it")

// DefaultQuota is etcd's own default. Before version 3.6, etcd does not say what its quota is.
const DefaultQuota = 2 << 30

// Space is how full one member's database is. etcd refuses every write once Size passes Quota.
type Space struct {
	Quota int64
	// Size is that of the file. InUse leaves out the pages that a compaction has freed.
	Size, InUse int64
	// Revision is the one at which it was measured.
	Revision int64
	// IsFull is true if etcd refuses writes already.
	IsFull bool
}

// SpaceOf reads a member's status. It takes the quota to assume for a member that does not say.
func SpaceOf(status *etcdserverpb.StatusResponse, assumedQuota int64) Space {
	space := Space{
		Quota: cmp.Or(status.DbSizeQuota, assumedQuota), Size: status.DbSize, InUse: status.DbSizeInUse, Revision: status.Header.Revision,
		IsFull: slices.ContainsFunc(status.Errors, func(problem string) bool {
			return strings.Contains(problem, etcdserverpb.AlarmType_NOSPACE.String())
		}),
	}
	if space.Quota < 0 { // Its quota is turned off.
		space.Quota = limits.Unlimited
	}
	return space
}

// IsOutOfSpace reports whether a write failed because etcd or its disk is full.
func IsOutOfSpace(err error) bool {
	return errors.Is(err, rpctypes.ErrNoSpace) || errors.Is(err, ErrDiskFull)
}

// EarlyCompactor drops etcd's history when that is filling it. Upstream's compactor waits for five minutes,
// and cannot compact a full database.
type EarlyCompactor struct {
	// last is from the last check. Compacting no further leaves watchers time to catch up.
	last Space
	// settled is the least that has been in use since the revision that was last compacted.
	settled int64
	// hasJustCompacted and isOwed see to one more compaction once writes have calmed. Between two checks,
	// what one compaction frees can hide as much new history.
	hasJustCompacted, isOwed bool
}

// CheckSpaceEvery is how often to call Check.
const CheckSpaceEvery = 3 * time.Second

// Check compacts a database that is over half full, and has grown. A compaction breaks every paged list, so one that is only large is left alone.
func (c *EarlyCompactor) Check(ctx context.Context, client *clientv3.Client, now Space) error {
	last := c.last
	c.last, c.settled = now, min(c.settled, now.InUse)
	isFilling := now.InUse > now.Quota/2 && now.InUse-c.settled > now.Quota/20
	isCalm := c.isOwed && !c.hasJustCompacted && now.InUse > now.Quota/2 && now.InUse-last.InUse < now.Quota/100
	c.hasJustCompacted = last.Revision != 0 && (now.IsFull || isFilling || isCalm)
	if !c.hasJustCompacted {
		return nil
	}
	c.isOwed = isFilling && now.Revision-last.Revision > 1
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if _, err := client.Compact(ctx, last.Revision, clientv3.WithCompactPhysical()); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return err
	}
	c.settled = last.InUse
	// etcd counts pages as free only at its next write, which might never come while writes are refused for want of them.
	if _, err := client.Grant(ctx, 1); !IsOutOfSpace(err) {
		return err
	}
	return nil
}
