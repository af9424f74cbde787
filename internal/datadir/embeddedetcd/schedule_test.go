package embeddedetcd

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// backupFrom returns a whole backup with an origin.
func backupFrom(t *testing.T, origin string) []byte {
	fixture, err := zip.OpenReader("../../../test/integration/testdata/format-1/backup.zip")
	require.NoError(t, err)
	defer fixture.Close()
	var backup bytes.Buffer
	writer := zip.NewWriter(&backup)
	require.NoError(t, errors.Join(writer.AddFS(fixture), writer.SetComment(origin), writer.Close()))
	return backup.Bytes()
}

func TestAScheduleKeepsTheNewestGoodBackups(t *testing.T) {
	good := backupFrom(t, "here")
	synctest.Test(t, func(t *testing.T) {
		s, start := Schedule{Folder: t.TempDir(), Interval: time.Minute, Keep: 2, Origin: "here"}, time.Now()
		theirs := map[string]string{
			filepath.Join(s.Folder, "tenantplane-before-upgrade.zip"): "here",
			s.fileOf(start.Add(-time.Second)):                         "another server",
			s.fileOf(start.Add(-time.Hour)):                           "",
		}
		for file, origin := range theirs {
			require.NoError(t, os.WriteFile(file, backupFrom(t, origin), 0o600))
		}
		// runFor returns the minutes at which the backups that are left were taken.
		runFor := func(length time.Duration, content []byte, failure error) (minutes []float64) {
			ctx, cancel := context.WithTimeout(t.Context(), length)
			defer cancel()
			s.Run(ctx, func(_ context.Context, file string) error {
				if failure != nil {
					return failure
				}
				return os.WriteFile(file, content, 0o600)
			})
			for _, taken := range s.taken() {
				minutes = append(minutes, taken.Sub(start).Minutes())
			}
			return minutes
		}
		assert.Equal(t, []float64{1, 2}, runFor(150*time.Second, good, nil))
		assert.Equal(t, []float64{2, 3}, runFor(time.Minute, good, nil), "a restart keeps to the schedule")
		assert.Equal(t, []float64{2, 3}, runFor(3*time.Minute, good[:len(good)/2], nil), "a damaged one replaces none")
		assert.Equal(t, []float64{2, 3}, runFor(3*time.Minute, nil, errors.New("no room")))
		for file := range theirs {
			assert.FileExists(t, file)
		}
	})
}

func TestEachRestoreStartsPastEveryEarlierOne(t *testing.T) {
	now := time.Now()
	after := func(revision int64, at time.Duration) int64 {
		return revision + int64(revisionBump(revision, now.Add(at)))
	}
	first := after(500, 0)
	second := after(first+10, time.Second)
	assert.Greater(t, second, first+10_000)
	assert.Greater(t, after(500, 2*time.Second), second+10_000, "the first backup again")
	assert.Greater(t, after(second, -time.Hour), second, "with a clock that is behind")
	assert.Less(t, second, int64(1)<<53, "a client that parses it as a float loses nothing")
}

func TestWritesAreRefusedBeforeTheDiskIsFull(t *testing.T) {
	for free, want := range map[int64][2]bool{roomToStore: {true, true}, roomToStore - 1: {false, true}, roomToDelete - 1: {false, false}} {
		disk := &Disk{free: func() int64 { return free }}
		assert.Equal(t, want, [2]bool{disk.check(true) == nil, disk.check(false) == nil}, "may store and may delete, with %d bytes free", free)
	}
}

func TestAServerThatStartedOnAFullDiskAsksForARestart(t *testing.T) {
	free := int64(logFileBytes - 1)
	disk := &Disk{free: func() int64 { return free }}
	disk.noteStart()
	free = 10 * roomToStore
	require.ErrorContains(t, disk.check(true), "restart the server")
}
