package database

import (
	"context"
	"database/sql"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantplane/tenantplane/internal/request"
)

// State says how far history has come.
type State struct {
	// Revision is zero until history begins. Every change up to it is recorded, or lies in a gap.
	Revision int64
	// Time is one that no later change was made before.
	Time Time

	// Witness is the last change that was recorded, or the end of a gap.
	Witness Witness

	lastChange   Time
	lastActivity ID
}

// Witness is a write that etcd must have, unless it has been restored.
type Witness struct {
	Revision int64
	object   int64
}

// IsChange is false for the end of a gap.
func (w Witness) IsChange() bool { return w.object != 0 }

// IsOf reports whether it was a change to a key.
func (w Witness) IsOf(key string) bool { return w.object == objectOf(key) }

const stateColumns = "revision, time, last_change, last_activity, witness_revision, witness_object"

func (s *State) columns() []any {
	return []any{&s.Revision, &s.Time, &s.lastChange, &s.lastActivity, &s.Witness.Revision, &s.Witness.object}
}

// State reads it as it is now.
func (db *DB) State(ctx context.Context) (State, error) {
	states, err := read(ctx, db, (*State).columns, `SELECT `+stateColumns+` FROM state`)
	return only(states, err)
}

func only(states []State, err error) (State, error) {
	if err == nil && len(states) != 1 {
		err = away(errors.New("its table state must have one row"))
	}
	if err != nil {
		return State{}, err
	}
	return states[0], nil
}

// Tx is the only transaction that is writing, on any replica. A change to its State is stored with it.
type Tx struct {
	State

	ctx  context.Context
	db   *DB
	conn *sql.Conn
	tx   *sql.Tx
	// hasAccount spares a tenant a second statement.
	hasAccount map[types.UID]bool
}

// Write commits unless change fails. After an error from the database it may have committed all the same.
func (db *DB) Write(ctx context.Context, change func(*Tx) error) error {
	if !db.isPrepared.Load() {
		return ErrAway
	}
	request.Yield(ctx)
	leave, err := db.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	defer request.Pause(ctx)()
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	conn, err := db.writer.Conn(ctx)
	if err != nil {
		return away(err)
	}
	defer conn.Close()
	begun, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return away(err)
	}
	defer func() { _ = begun.Rollback() }() // It does nothing after a commit.

	// SQLite's driver would start a goroutine for each statement that can be cancelled. The transaction ends with ctx anyway.
	tx := &Tx{ctx: ctx, db: db, conn: conn, tx: begun, hasAccount: map[types.UID]bool{}}
	if db.IsLocal() {
		tx.ctx = context.WithoutCancel(ctx)
	}
	if err := tx.lock(); err != nil {
		return err
	}
	before := tx.State
	if err := change(tx); err != nil {
		return err
	}
	if tx.State != before {
		err := tx.exec(`UPDATE state SET revision = $1, time = $2, last_change = $3, last_activity = $4, witness_revision = $5, witness_object = $6`,
			tx.Revision, tx.Time, tx.lastChange, tx.lastActivity, tx.Witness.Revision, tx.Witness.object)
		if err != nil {
			return err
		}
	}
	return away(begun.Commit())
}

func (tx *Tx) lock() (err error) {
	query := `SELECT ` + stateColumns + ` FROM state`
	if !tx.db.IsLocal() {
		// A replica that is cut off must not keep the lock.
		if err := tx.exec(`SET LOCAL idle_in_transaction_session_timeout = '10s'`); err != nil {
			return err
		}
		query += ` FOR UPDATE`
	}
	tx.State, err = only(scan(tx.ctx, tx.tx, (*State).columns, query))
	return err
}

func (tx *Tx) exec(query string, args ...any) error {
	_, err := tx.tx.ExecContext(tx.ctx, query, args...)
	return away(err)
}

// execEach runs a statement for each item, and reports for each whether it touched a row.
func execEach[T any](tx *Tx, query string, items []T, argsOf func(T) []any) (touched []bool, err error) {
	if len(items) == 0 {
		return nil, nil
	}
	touched = make([]bool, len(items))
	if !tx.db.IsLocal() {
		// One round trip for each would not keep up with etcd.
		var batch pgx.Batch
		for i, item := range items {
			batch.Queue(query, argsOf(item)...).Exec(func(done pgconn.CommandTag) error {
				touched[i] = done.RowsAffected() > 0
				return nil
			})
		}
		return touched, away(tx.conn.Raw(func(conn any) error { return conn.(*stdlib.Conn).Conn().SendBatch(tx.ctx, &batch).Close() }))
	}
	statement, err := tx.tx.PrepareContext(tx.ctx, query)
	if err != nil {
		return nil, away(err)
	}
	defer statement.Close()
	for i, item := range items {
		done, err := statement.ExecContext(tx.ctx, argsOf(item)...)
		if err != nil {
			return nil, away(err)
		}
		rows, _ := done.RowsAffected() // SQLite always knows.
		touched[i] = rows > 0
	}
	return touched, nil
}
