package embeddedetcd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

// etcd ends the process if a write to its disk fails. So writes are refused while there is still room.
const (
	// logFileBytes is what etcd sets aside for each new file of its log. roomToStore also covers the writes in progress.
	logFileBytes = 64 << 20
	roomToStore  = logFileBytes + 32<<20
	// roomToDelete is less, since deleting is how an operator makes room.
	roomToDelete = 8 << 20
	// ballastBytes are kept in a file, and given up for etcd's own upkeep if something else fills the disk.
	ballastBytes = 16 << 20

	checkDiskEvery = 200 * time.Millisecond
)

// Disk watches the free space under a data directory.
type Disk struct {
	ballast string
	free    func() int64
	// startedFull is true if etcd had no room for its next file when it started. It does not try again, and would stop when it needs one.
	startedFull bool
}

func newDisk(dir datadir.Dir) *Disk {
	return &Disk{ballast: dir.Join("ballast"), free: func() int64 {
		var stats unix.Statfs_t
		if unix.Statfs(dir.Etcd(), &stats) != nil || stats.Blocks == 0 {
			return math.MaxInt64 // Some file systems cannot say.
		}
		return int64(stats.Bavail) * int64(stats.Bsize) //nolint:unconvert // Its type differs by system.
	}}
}

func (d *Disk) noteStart() {
	if d.free() < logFileBytes {
		_ = os.Remove(d.ballast) // There may be none.
		d.startedFull = d.free() < logFileBytes
	}
}

func (d *Disk) check(stores bool) error {
	switch free := d.free(); {
	case stores && d.startedFull:
		return fmt.Errorf("%w, and then restart the server", etcdclient.ErrDiskFull)
	case free < roomToDelete, stores && free < roomToStore:
		return etcdclient.ErrDiskFull
	default:
		return nil
	}
}

// HasRoomFor reports whether a file of this size can be written, and leave room for etcd.
func (d *Disk) HasRoomFor(bytes int64) bool { return d.free()-roomToDelete > bytes }

// Run keeps the ballast while there is room for it, until ctx ends.
func (d *Disk) Run(ctx context.Context) {
	wasFull := false
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		free := d.free()
		metrics.DiskFree.WithLabelValues().Set(float64(free))
		if isFull := free < roomToStore; isFull != wasFull {
			klog.FromContext(ctx).Info("The data directory's disk has changed", "takesWrites", !isFull, "freeBytes", free)
			wasFull = isFull
		}
		// A failure leaves things as they would be with no ballast.
		if free < ballastBytes {
			_ = os.Remove(d.ballast)
		} else if _, err := os.Stat(d.ballast); err != nil && free > roomToStore+ballastBytes {
			_ = d.makeBallast()
		}
	}, checkDiskEvery)
}

func (d *Disk) makeBallast() error {
	file, err := os.OpenFile(d.ballast, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(fileutil.Preallocate(file, ballastBytes, true), file.Close())
}
