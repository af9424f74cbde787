package database

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"net/url"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantplane/tenantplane/internal/request"
)

// These are for SQLite alone.

// GiveBack returns free pages to the disk, and empties the log, which still holds whatever has been erased.
func (db *DB) GiveBack(ctx context.Context) error {
	if !db.IsLocal() {
		return nil
	}
	defer request.Pause(ctx)()
	// A few pages at a time, so that the recorder gets its turn.
	for {
		free, err := scan(ctx, db.writer, one[int64], `PRAGMA freelist_count`)
		if err != nil {
			return err
		}
		if free[0] == 0 {
			break
		}
		if _, err := scan(ctx, db.writer, func(*struct{}) []any { return nil }, `PRAGMA incremental_vacuum(2000)`); err != nil {
			return err
		}
	}
	var isBusy, pages, moved int
	err := db.writer.QueryRowContext(ctx, `PRAGMA wal_checkpoint(truncate)`).Scan(&isBusy, &pages, &moved)
	if err == nil && isBusy != 0 {
		err = errors.New("a long query, or a backup, is using its log")
	}
	return away(err)
}

// catchUpFor is how long a backup waits for the server to record what its snapshot holds.
const catchUpFor = 10 * time.Second

// File is a data directory's database, for backups.
type File string

// CopyTo fills an empty file with a copy that has the changes up to a revision, unless the server is not recording them. The server goes on meanwhile.
func (f File) CopyTo(ctx context.Context, file string, revision int64) error {
	source, err := sql.Open("sqlite", sqliteURL(string(f), url.Values{"mode": {"rw"}, "_pragma": {waitForLocks}}))
	if err != nil {
		return err
	}
	defer source.Close()
	// If it never gets there, the restored server finds the gap.
	_ = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, catchUpFor, true, func(ctx context.Context) (bool, error) {
		state, err := only(scan(ctx, source, (*State).columns, `SELECT `+stateColumns+` FROM state`))
		return state.Revision >= revision, err
	})
	// SQLite would take a name that starts with file: for a URL.
	file, err = filepath.Abs(file)
	if err == nil {
		_, err = source.ExecContext(ctx, `VACUUM INTO $1`, file)
	}
	return err
}

// Resume fits a copy to the snapshot that it was restored with. That ended at one revision, and etcd goes on from another.
func (f File) Resume(ctx context.Context, ended, goesOn int64) error {
	db, err := openPrepared(ctx, Location{File: string(f)}, "")
	if err != nil {
		return err
	}
	err = db.Write(ctx, func(tx *Tx) error {
		if tx.Revision < ended {
			return nil
		}
		err := tx.Rewind(ended)
		tx.Revision = goesOn
		// Nobody expects a restored server to go on with a restore from long ago.
		return cmp.Or(err, tx.exec(`DELETE FROM restores WHERE NOT is_finished`))
	})
	return errors.Join(err, db.Close())
}
