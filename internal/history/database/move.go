package database

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// movedTables are what still means something in another etcd, which gives out other revisions. Old values do not.
// The columns named in zeros hold revisions, or count old values.
var movedTables = []struct{ name, columns, zeros string }{
	{name: "tenants", columns: "uid name organization organization_name", zeros: "bytes"},
	{name: "activities", columns: "tenant id organization project time last_time count verb actor resource namespace name details", zeros: "revision last_revision"},
	{name: "metered_projects", columns: "uid name organization organization_name"},
	{name: "metered_hours", columns: "project hour plan requests bytes_sent bytes_written cpu_microseconds most_stored last_stored", zeros: "revision"},
}

// ErrInUse means that a server has recorded history in a database, which a move must not replace.
var ErrInUse = errors.New("it holds this installation's history already")

// MoveTo copies activity and usage to PostgreSQL. It replaces what an earlier attempt has left. No server may be using either.
func (f File) MoveTo(ctx context.Context, target Location, installation string) error {
	from, err := openPrepared(ctx, Location{File: string(f)}, installation)
	if err != nil {
		return fmt.Errorf("%s: %w", f, err)
	}
	defer from.Close()
	to, err := openPrepared(ctx, target, installation)
	if err != nil {
		return fmt.Errorf("%s: %w", target, err)
	}
	defer to.Close()
	if state, err := to.State(ctx); err != nil {
		return err
	} else if state.Revision != 0 {
		return ErrInUse
	}
	conn, err := pgx.ConnectConfig(ctx, target.postgres)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return from.copyTables(ctx, tx) })
}

func openPrepared(ctx context.Context, at Location, installation string) (*DB, error) {
	db, err := Open(at)
	if err != nil {
		return nil, err
	}
	if err := db.Prepare(ctx, installation); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func (db *DB) copyTables(ctx context.Context, to pgx.Tx) error {
	for _, table := range movedTables {
		if err := db.copyTable(ctx, to, table.name, strings.Fields(table.columns), strings.Fields(table.zeros)); err != nil {
			return fmt.Errorf("table %s: %w", table.name, err)
		}
	}
	state, err := db.State(ctx)
	if err == nil {
		_, err = to.Exec(ctx, `UPDATE state SET last_activity = $1`, state.lastActivity)
	}
	return err
}

func (db *DB) copyTable(ctx context.Context, to pgx.Tx, table string, columns, zeros []string) error {
	if _, err := to.Exec(ctx, `DELETE FROM `+table); err != nil {
		return err
	}
	rows, err := db.readers.QueryContext(ctx, `SELECT `+strings.Join(columns, ", ")+strings.Repeat(", 0", len(zeros))+` FROM `+table)
	if err != nil {
		return err
	}
	defer rows.Close()
	values := make([]any, len(columns)+len(zeros))
	into := make([]any, len(values))
	for i := range values {
		into[i] = &values[i]
	}
	_, err = to.CopyFrom(ctx, pgx.Identifier{table}, append(columns, zeros...), pgx.CopyFromFunc(func() ([]any, error) {
		if !rows.Next() {
			return nil, rows.Err()
		}
		return values, rows.Scan(into...)
	}))
	return err
}
