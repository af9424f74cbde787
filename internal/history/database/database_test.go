package database

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var web = Tenant{UID: "web", Name: "web", Organization: "acme", OrganizationName: "acme"}

func open(t *testing.T) *DB {
	return openFile(t, filepath.Join(t.TempDir(), "a name? #with %20 marks.db"))
}

func openFile(t *testing.T, file string) *DB {
	db, err := Open(Location{File: file})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	require.NoError(t, db.Prepare(t.Context(), "ours"))
	return db
}

// Whoever has run a migration has stored data in its form.
func TestNoMigrationIsEdited(t *testing.T) {
	sums := map[string]string{}
	files, err := fs.Glob(schemaFiles, "schema/*")
	require.NoError(t, err)
	for _, file := range files {
		content, err := schemaFiles.ReadFile(file)
		require.NoError(t, err)
		sums[file] = fmt.Sprintf("%.8x", sha256.Sum256(content))
	}
	assert.Equal(t, map[string]string{"schema/0001_history.sql": "b0ddb1b302011e22", "schema/0002_usage.sql": "80457f9bc4e46fea"}, sums)
}

func TestANewerSchemaIsRefused(t *testing.T) {
	db := open(t)
	_, err := db.writer.ExecContext(t.Context(), `INSERT INTO history_version (version_id, is_applied) VALUES (99, TRUE)`)
	require.NoError(t, err)
	db.isPrepared.Store(false)
	require.ErrorIs(t, db.Prepare(t.Context(), "ours"), ErrNotOurs)
	_, err = db.State(t.Context())
	assert.ErrorIs(t, err, ErrAway)
}

func TestStoringEntriesAgainAddsNone(t *testing.T) {
	db, failure := open(t), errors.New("the commit failed")
	entries := []*Entry{{Tenant: web, Time: 1, Count: 1}}
	for _, outcome := range []error{failure, nil, nil} {
		require.ErrorIs(t, db.Write(t.Context(), func(tx *Tx) error { return cmp.Or(tx.PutEntries(entries, time.Now()), outcome) }), outcome)
		entries[0].Count++
	}
	stored, _, err := db.Entries(t.Context(), Query{Tenant: web, Limit: 10})
	require.NoError(t, err)
	require.Len(t, stored, 1)
	assert.EqualValues(t, 3, stored[0].Count)
}

func TestAFilterLooksAtAWindowAtATime(t *testing.T) {
	db, entries := open(t), make([]*Entry, window+10)
	for i := range entries {
		entries[i] = &Entry{Tenant: web, Revision: int64(i), Name: fmt.Sprint(i)}
	}
	entries[0].Actor, entries[9].Actor, entries[10].Actor = "bob", "bob", "bob"
	require.NoError(t, db.Write(t.Context(), func(tx *Tx) error { return tx.PutEntries(entries, time.Now()) }))
	var pages [][]string
	for q := (Query{Tenant: web, Limit: 10, Filters: []Filter{{Column: Actor, Value: "bob"}}}); len(pages) == 0 || q.Before != 0; {
		found, next, err := db.Entries(t.Context(), q)
		require.NoError(t, err)
		pages, q.Before = append(pages, nil), next
		for _, e := range found {
			pages[len(pages)-1] = append(pages[len(pages)-1], e.Name)
		}
	}
	assert.Equal(t, [][]string{{"10"}, {"9", "0"}}, pages)
}

func TestAnAccountFollowsItsChanges(t *testing.T) {
	db := open(t)
	write := func(change func(*Tx) error) Account {
		require.NoError(t, db.Write(t.Context(), change))
		account, err := db.Account(t.Context(), web.UID)
		require.NoError(t, err)
		sum := int64(0)
		for c, err := range db.Changes(t.Context(), web.UID, 0, math.MaxInt64) {
			require.NoError(t, err)
			sum += c.Size
		}
		require.Equal(t, sum, account.Bytes)
		return account
	}
	var changes []Change
	for i, event := range []Event{{}, {}, {Ending: &Terms{}}, {IsDeleted: true}, {IsCreated: true}} {
		changes = append(changes, Change{Tenant: web, Revision: int64(i + 1), Key: "k\x00", OldValue: []byte("value"), Event: event})
	}
	assert.False(t, write(func(tx *Tx) error {
		tx.Revision = 5
		return tx.AddChanges(changes)
	}).IsDeleted())
	changes[1].OldValue = nil
	write(func(tx *Tx) error {
		return cmp.Or(tx.ReplaceOldValues(changes[1:2]), tx.ReplaceOldValues(changes[1:2]))
	})
	assert.EqualValues(t, 1, write(func(tx *Tx) error { return tx.DropChanges(web.UID, Mark{Revision: 1}) }).Floor.Revision)
	assert.True(t, write(func(tx *Tx) error { return tx.Rewind(4) }).IsDeleted())
	assert.Zero(t, write(func(tx *Tx) error { return tx.Rewind(2) }).Ending.Revision)
}
