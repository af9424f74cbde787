package embeddedetcd

import (
	"archive/zip"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/metrics"
)

// backupName is a time layout, so the names sort by age. No other file in the folder is touched.
const backupName = "tenantplane-20060102T150405Z.zip"

// retryBackupAfter is the longest wait after a backup that failed.
const retryBackupAfter = 5 * time.Minute

// Schedule takes backups at intervals.
type Schedule struct {
	Folder   string
	Interval time.Duration
	// Keep is how many stay. The oldest go only once a newer one has been checked.
	Keep int
	// Origin is from OriginOf. A backup with another, or with none, is neither counted nor deleted.
	Origin string
}

// Run calls backUp with a new file whenever one is due, until ctx ends. A restart does not put that off.
func (s Schedule) Run(ctx context.Context, backUp func(ctx context.Context, file string) error) {
	var lastGood atomic.Pointer[time.Time]
	due := time.Now()
	lastGood.Store(new(due))
	// Apart from the rest, so that the age goes on rising while a backup hangs.
	go wait.UntilWithContext(ctx, func(context.Context) {
		metrics.BackupAge.WithLabelValues().Set(time.Since(*lastGood.Load()).Seconds())
	}, time.Second)
	if taken := s.taken(); len(taken) > 0 {
		lastGood.Store(&taken[len(taken)-1])
		due = lastGood.Load().Add(s.Interval)
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		now := time.Now()
		if now.Before(due) {
			return
		}
		if err := s.take(ctx, now, backUp); err == nil {
			lastGood.Store(&now)
			due = now.Add(s.Interval)
			s.prune(ctx)
		} else if ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot take a scheduled backup")
			due = time.Now().Add(min(s.Interval, retryBackupAfter))
		}
	}, time.Second)
}

func (s Schedule) fileOf(taken time.Time) string {
	return filepath.Join(s.Folder, taken.UTC().Format(backupName))
}

// taken returns the times of this server's backups in the folder, oldest first. One from the future is left alone, and puts off no other.
func (s Schedule) taken() (times []time.Time) {
	entries, _ := os.ReadDir(s.Folder) // take reports a folder that cannot be used.
	for _, entry := range entries {
		if taken, err := time.Parse(backupName, entry.Name()); err == nil && !taken.After(time.Now()) && s.isOwn(taken) {
			times = append(times, taken)
		}
	}
	return times
}

func (s Schedule) isOwn(taken time.Time) bool {
	backup, err := zip.OpenReader(s.fileOf(taken))
	if err != nil {
		return false
	}
	defer backup.Close()
	return s.Origin != "" && backup.Comment == s.Origin
}

func (s Schedule) take(ctx context.Context, now time.Time, backUp func(context.Context, string) error) error {
	if err := os.MkdirAll(s.Folder, 0o700); err != nil {
		return err
	}
	killed, _ := fs.Glob(os.DirFS(s.Folder), datadir.PendingPattern) // The pattern is well formed.
	for _, name := range killed {
		if info, err := os.Stat(filepath.Join(s.Folder, name)); err == nil && now.Sub(info.ModTime()) > time.Minute {
			_ = os.Remove(filepath.Join(s.Folder, name)) // It only wastes room.
		}
	}
	file := s.fileOf(now)
	if err := backUp(ctx, file); err != nil {
		return err
	}
	archive, err := OpenArchive(file)
	if err != nil {
		return errors.Join(err, os.Remove(file))
	}
	return archive.Close()
}

func (s Schedule) prune(ctx context.Context) {
	taken := s.taken()
	for _, old := range taken[:max(0, len(taken)-s.Keep)] {
		if err := os.Remove(s.fileOf(old)); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot delete an old backup")
		}
	}
}
