package datadir_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/datadir"
)

func TestWhichDirectoriesStart(t *testing.T) {
	const keys, served = "format pki/ca.key ", "format pki/ca.key certs/serving.crt "
	const database, log = "etcd/member/snap/db ", "etcd/member/wal/0.wal "
	for name, test := range map[string]struct {
		files            string
		state            datadir.State
		outside, hasData bool
		refusal          string
	}{
		"a new one":                             {},
		"one with only keys from init-pki":      {files: "pki/ca.key"},
		"one with an empty volume for etcd":     {files: "etcd/lost+found"},
		"a whole one":                           {files: served + database + log, state: datadir.HasEtcd, hasData: true},
		"one that has lost etcd":                {files: served, state: datadir.HasEtcd, refusal: "etcd's data is missing"},
		"or its log":                            {files: served + database, state: datadir.HasEtcd, refusal: "write-ahead log is missing"},
		"or its database":                       {files: served + log, state: datadir.HasEtcd, refusal: "database is missing"},
		"or everything but the state":           {state: datadir.HasEtcd, refusal: "etcd's data is missing"},
		"which an outside etcd does not need":   {files: served, state: datadir.HasEtcd, outside: true},
		"but one that has it must not leave it": {files: served + database + log, state: datadir.HasEtcd, outside: true, refusal: "storage move"},
		"one for an outside etcd, without it":   {files: served, state: datadir.OutsideEtcd, refusal: "give --etcd-servers again"},
		"or one that has moved there":           {files: served + database + log, state: datadir.OutsideEtcd, refusal: "give --etcd-servers again"},
		"or release 2's":                        {files: served, state: datadir.NoEtcd, refusal: "give --etcd-servers again"},
		"a first start that was killed":         {files: served + database, state: datadir.Creating},
		"a restore that was killed":             {files: keys + database + log, state: datadir.Restoring, refusal: "did not finish"},
		"release 1's":                           {files: served + database + log, hasData: true},
		"release 1's, just restored":            {files: keys + database + log, hasData: true},
		"release 1's, with an outside etcd":     {files: served, outside: true},
		"release 1's, without etcd":             {files: served, refusal: "give that flag again"},
		"release 1's, half unpacked":            {files: keys + "snapshot.db", refusal: "did not finish"},
		"release 1's, with only keys so far":    {files: keys, refusal: "etcd's data is missing"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := datadir.Dir(filepath.Join(t.TempDir(), "data"))
			for file := range strings.FieldsSeq(test.files) {
				require.NoError(t, datadir.WriteFile(dir.Join(file), []byte("1\n")))
			}
			if test.state != "" {
				require.NoError(t, dir.SetState(test.state))
			}
			// A refusal must not itself make the next start succeed.
			for range 2 {
				_, release, err := datadir.Open(string(dir))
				require.NoError(t, err)
				hasData, err := dir.CheckWhole(!test.outside)
				require.NoError(t, release())
				assert.Equal(t, test.hasData, hasData)
				if test.refusal == "" {
					require.NoError(t, err)
				} else {
					require.ErrorContains(t, err, test.refusal)
				}
			}
		})
	}
}
