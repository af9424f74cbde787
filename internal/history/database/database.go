// Package database keeps history in SQLite or PostgreSQL, with one schema and one set of queries.
package database

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
	_ "modernc.org/sqlite" // It registers itself.
)

//go:embed schema/*.sql
var schemaFiles embed.FS

const (
	maxReaders = 8
	// statementTimeout is how long a database that hangs can hold anything up.
	statementTimeout = 20 * time.Second
	// idleFor gives back the memory of connections that nobody uses.
	idleFor = time.Minute
)

// DB answers nothing until Prepare has succeeded.
type DB struct {
	Location
	// writer has one connection, since every transaction takes the same lock.
	writer, readers *sql.DB
	isPrepared      atomic.Bool
	// reading has a channel for each organization whose request is in a query.
	reading sync.Map
}

// Open connects to nothing.
func Open(at Location) (*DB, error) {
	db := &DB{Location: at}
	if at.postgres != nil {
		db.writer, db.readers = stdlib.OpenDB(*at.postgres), stdlib.OpenDB(*at.postgres)
	} else {
		var errs [2]error
		db.writer, errs[0] = sql.Open("sqlite", sqliteURL(at.File, url.Values{"_txlock": {"immediate"}, "_pragma": writerPragmas}))
		db.readers, errs[1] = sql.Open("sqlite", sqliteURL(at.File, url.Values{"_pragma": {waitForLocks, "query_only(1)"}}))
		if err := errors.Join(errs[:]...); err != nil {
			return nil, err
		}
	}
	db.writer.SetMaxOpenConns(1)
	db.readers.SetMaxOpenConns(maxReaders)
	db.readers.SetMaxIdleConns(maxReaders)
	db.readers.SetConnMaxIdleTime(idleFor)
	return db, nil
}

const waitForLocks = "busy_timeout(10000)"

var writerPragmas = []string{
	waitForLocks,
	"auto_vacuum(incremental)",
	"journal_mode(wal)",
	"journal_size_limit(8388608)",
	// A loss of power may undo the last transactions, whose changes are then read from etcd again.
	"synchronous(normal)",
	// An erased value must not stay in a free page.
	"secure_delete(on)",
}

func sqliteURL(file string, options url.Values) string {
	return (&url.URL{Scheme: "file", OmitHost: true, Path: file, RawQuery: options.Encode()}).String()
}

// IsLocal is true for SQLite, which computes in this process and has no other writer.
func (db *DB) IsLocal() bool { return db.postgres == nil }

// Close waits for the queries in progress.
func (db *DB) Close() error { return errors.Join(db.readers.Close(), db.writer.Close()) }

// ErrNotOurs means that the database answers, and must not be used.
var ErrNotOurs = errors.New("it cannot be used")

// Prepare brings the schema up to date, and ties the database to an installation. It may be called again until it succeeds.
func (db *DB) Prepare(ctx context.Context, installation string) error {
	if db.isPrepared.Load() {
		return nil
	}
	if err := db.migrate(ctx); err != nil {
		return err
	}
	var recorded string
	err := db.writer.QueryRowContext(ctx,
		`UPDATE state SET installation = CASE installation WHEN '' THEN $1 ELSE installation END RETURNING installation`, installation).Scan(&recorded)
	if err == nil && installation != "" && recorded != installation {
		return fmt.Errorf("%w: it holds the history of another installation", ErrNotOurs)
	}
	db.isPrepared.Store(err == nil)
	return err
}

func (db *DB) migrate(ctx context.Context) error {
	dialect, options := goose.DialectSQLite3, []goose.ProviderOption{goose.WithTableName("history_version"), goose.WithDisableGlobalRegistry(true)}
	if db.IsLocal() {
		if err := createPrivate(db.File); err != nil {
			return err
		}
	} else {
		locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 60))
		if err != nil {
			return err
		}
		dialect, options = goose.DialectPostgres, append(options, goose.WithSessionLocker(locker))
	}
	files, err := fs.Sub(schemaFiles, "schema")
	if err != nil {
		return err
	}
	migrations, err := goose.NewProvider(dialect, db.writer, files, options...)
	if err != nil {
		return err
	}
	if _, err := migrations.Up(ctx); err != nil {
		return err
	}
	found, known, err := migrations.GetVersions(ctx)
	if err == nil && found > known {
		return fmt.Errorf("%w: it has schema %d, and this version reads up to %d: run a newer version", ErrNotOurs, found, known)
	}
	return err
}

// createPrivate comes before SQLite, which would let everybody read the file. Its log gets the same mode.
func createPrivate(file string) error {
	// Closing a file drops the process's locks on it, so one that exists must not be opened.
	created, err := os.OpenFile(file, os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return created.Close()
}
