package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/tenantplane/tenantplane/internal/request"
)

// ErrAway marks every failure of the database. What it wraps is for the log, since it may name hosts and files.
var ErrAway = errors.New("history's database is not available")

func away(err error) error {
	if err == nil || errors.Is(err, ErrAway) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrAway, err)
}

// querier is a pool or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// columns returns where each of a query's columns goes.
type columns[T any] func(*T) []any

func one[T any](value *T) []any { return []any{value} }

// read runs a query outside a transaction. Callers bound its rows, so that a request can yield between two.
func read[T any](ctx context.Context, db *DB, into columns[T], query string, args ...any) ([]T, error) {
	if !db.isPrepared.Load() {
		return nil, ErrAway
	}
	request.Yield(ctx)
	leave, err := db.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	if !db.IsLocal() {
		defer request.Pause(ctx)()
	}
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	return scan(ctx, db.readers, into, query, args...)
}

// readFirst returns nil if there is no row.
func readFirst[T any](ctx context.Context, db *DB, into columns[T], query string, args ...any) (*T, error) {
	rows, err := read(ctx, db, into, query, args...)
	if len(rows) == 0 {
		return nil, err
	}
	return &rows[0], err
}

func scan[T any](ctx context.Context, from querier, into columns[T], query string, args ...any) (found []T, _ error) {
	rows, err := from.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, away(err)
	}
	defer rows.Close()
	for rows.Next() {
		var row T
		if err := rows.Scan(into(&row)...); err != nil {
			return nil, away(err)
		}
		found = append(found, row)
	}
	return found, away(rows.Err())
}

// enter gives each organization one connection at a time, so that none can take them all.
func (db *DB) enter(ctx context.Context) (leave func(), _ error) {
	if request.From(ctx) == nil {
		return func() {}, nil
	}
	who := "user " + request.Caller(ctx).GetName()
	if tenant := request.Tenant(ctx); tenant != nil {
		who = tenant.Organization
	}
	for own := make(chan struct{}); ctx.Err() == nil; {
		other, isBusy := db.reading.LoadOrStore(who, own)
		if !isBusy {
			return func() {
				db.reading.Delete(who)
				close(own)
			}, nil
		}
		resume := request.StandAside(ctx)
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
		}
		resume()
	}
	return nil, ctx.Err()
}
