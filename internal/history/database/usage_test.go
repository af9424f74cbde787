package database

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABatchThatIsSentAgainCountsOnce(t *testing.T) {
	db := open(t)
	for _, sent := range []struct {
		process          string
		number           int64
		stored, revision int64
	}{{"a", 1, 10, 5}, {"a", 1, 10, 5}, {"b", 1, 30, 4}, {"a", 2, 20, 6}, {"a", 1, 10, 5}} {
		reading := &Reading{Project: web, Metered: Metered{Hour: 7, Requests: 1, MostStored: sent.stored, LastStored: sent.stored, Revision: sent.revision}}
		require.NoError(t, db.AddBatch(t.Context(), Batch{Process: sent.process, Number: sent.number, Readings: []*Reading{reading}}))
	}
	rows, err := db.MeteredHours(t.Context(), web.UID, 0, 8)
	require.NoError(t, err)
	assert.Equal(t, []Metered{{Hour: 7, Requests: 3, MostStored: 30, LastStored: 20, Revision: 6}}, rows)
}

func TestOldHoursGoButNotOneThatLaterHoursRestOn(t *testing.T) {
	db, gone := open(t), Tenant{UID: "gone", Name: "gone"}
	require.NoError(t, db.AddBatch(t.Context(), Batch{Process: "a", Number: 1, Readings: []*Reading{
		{Project: web, Metered: Metered{Hour: 1, LastStored: 1}}, {Project: web, Metered: Metered{Hour: 2, LastStored: 2}}, {Project: web, Metered: Metered{Hour: 9}},
		{Project: gone, Metered: Metered{Hour: 1, LastStored: 1}}, {Project: gone, Metered: Metered{Hour: 2}},
	}}))
	for _, want := range []bool{true, false} {
		found, err := db.DropMetered(t.Context(), 5)
		require.NoError(t, err)
		assert.Equal(t, want, found)
	}
	rows, err := db.MeteredHours(t.Context(), web.UID, 0, 10)
	require.NoError(t, err)
	assert.Equal(t, []Metered{{Hour: 2, LastStored: 2}, {Hour: 9}}, rows)
	projects, err := db.MeteredProjects(t.Context(), Tenant{}, Tenant{}, 10)
	require.NoError(t, err)
	assert.Equal(t, []Tenant{web}, projects)
}

var writeFixtures = flag.Bool("write-fixtures", false, "Write the fixtures of the current format that are missing.")

// A report reaches back only 400 days, so this fixture is read here and not through a server.
func TestFormat3sUsageOpens(t *testing.T) {
	const fixture = "testdata/format-3/usage.db"
	used := Metered{Hour: 7, Plan: "gold", Requests: 1, BytesSent: 2, BytesWritten: 3, CPUMicroseconds: 4, MostStored: 6, LastStored: 5, Revision: 8}
	batch := Batch{Process: "a", Number: 1, Readings: []*Reading{{Project: web, Metered: used}}}
	if _, err := os.Stat(fixture); err != nil && *writeFixtures {
		db := open(t)
		require.NoError(t, db.AddBatch(t.Context(), batch))
		_, err := db.writer.ExecContext(t.Context(), `VACUUM INTO $1`, fixture)
		require.NoError(t, err)
	}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Dir(fixture))))
	db := openFile(t, filepath.Join(dir, filepath.Base(fixture)))
	require.NoError(t, db.AddBatch(t.Context(), batch), "a batch that it has already")
	rows, err := db.MeteredHours(t.Context(), web.UID, 0, 8)
	require.NoError(t, err)
	assert.Equal(t, []Metered{used}, rows)
	projects, err := db.MeteredProjects(t.Context(), Tenant{}, Tenant{}, 10)
	require.NoError(t, err)
	assert.Equal(t, []Tenant{web}, projects)
}
