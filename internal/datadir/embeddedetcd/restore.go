package embeddedetcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/storage/backend"
	etcddatadir "go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.uber.org/zap"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/pki"
)

// fallbackBump is for a clock that is behind the backup.
const fallbackBump = 1_000_000_000

// revisionBump puts a restored server's revisions past any that a client has seen, so that an old watch is told to list again.
//
// It moves them to the time in microseconds. No server writes once a microsecond, so that is also past
// every revision of an earlier restore, even of the same backup.
func revisionBump(revision int64, now time.Time) uint64 {
	if bump := now.UnixMicro() - revision; bump > 0 {
		return uint64(bump)
	}
	return fallbackBump
}

// SkipTo moves a stopped etcd on to a revision that it has not reached. etcd never starts below its last compaction.
func SkipTo(dir datadir.Dir, revision int64) error {
	database := backend.NewDefaultBackend(zap.NewNop(), etcddatadir.ToBackendFileName(dir.Etcd()))
	writes := database.BatchTx()
	writes.LockOutsideApply()
	mvcc.UnsafeSetFinishedCompact(writes, revision)
	writes.Unlock()
	return database.Close()
}

// Restore makes a new data directory from a backup. On failure it leaves nothing behind.
// If it is killed, it leaves a directory that no server starts in, and that it can be run on again.
func Restore(ctx context.Context, file, target string, history HistoryAt) error {
	state, err := datadir.Dir(target).State()
	if err != nil {
		return err
	}
	entries, _ := datadir.Contents(target) // It may not exist yet.
	if len(entries) > 0 && state != datadir.Restoring {
		return fmt.Errorf("%s is not empty: restore into a new directory", target)
	}
	// Before the long check, so that a server which is started meanwhile does not start empty.
	dir, release, err := datadir.OpenToRestore(target)
	if err != nil {
		return err
	}
	if err := errors.Join(restoreInto(ctx, dir, file, history), release()); err != nil {
		return errors.Join(err, dir.UndoRestore(state == datadir.Restoring))
	}
	return nil
}

func restoreInto(ctx context.Context, dir datadir.Dir, file string, history HistoryAt) error {
	archive, err := OpenArchive(file)
	if err != nil {
		return err
	}
	defer archive.Close()
	if err := errors.Join(dir.ClearEtcd(), dir.ClearHistory()); err != nil {
		return err
	}
	if err := errors.Join(unpack(ctx, archive, dir, history(dir.History())), datadir.WriteFile(dir.FormatFile(), archive.format)); err != nil {
		return fmt.Errorf("backup %s: %w", file, err)
	}
	return dir.SetState(datadir.HasEtcd)
}

// unpack takes only the entries that it knows, so no name in the archive becomes a path.
func unpack(ctx context.Context, archive fs.FS, dir datadir.Dir, history History) error {
	for _, file := range pki.Shared(dir.PKI()).Files() {
		content, err := fs.ReadFile(archive, keyEntry(file))
		if err != nil {
			return err
		}
		if err := datadir.WriteFile(file, content); err != nil {
			return err
		}
	}
	unpacked, err := os.Create(dir.UnpackedSnapshot())
	if err != nil {
		return err
	}
	if err := errors.Join(copyEntry(archive, snapshotEntry, unpacked), unpacked.Close()); err != nil {
		return err
	}
	snapshots := snapshot.NewV3(zap.NewNop())
	status, err := snapshots.Status(unpacked.Name())
	if err != nil {
		return err
	}
	bump := revisionBump(status.Revision, time.Now())
	err = snapshots.Restore(snapshot.RestoreConfig{
		SnapshotPath: unpacked.Name(), OutputDataDir: dir.Etcd(),
		Name: memberName, PeerURLs: []string{peerURL}, InitialCluster: memberName + "=" + peerURL,
		RevisionBump: bump, MarkCompacted: true,
	})
	if err := errors.Join(err, os.Remove(unpacked.Name())); err != nil {
		return err
	}
	if _, err := fs.Stat(archive, historyEntry); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := datadir.WriteWhole(dir.History(), func(out io.Writer) error { return copyEntry(archive, historyEntry, out) }); err != nil {
		return err
	}
	return history.Resume(ctx, status.Revision, status.Revision+int64(bump))
}
