package integration_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestADamagedDirectoryNeverStartsEmpty(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.Organization("acme", "alice").Project("a").Create(secrets, named("kept"))
	require.Zero(t, s.Stop())
	refused := func(what, message string) {
		for range 2 {
			result := harness.Run(t, s.Command())
			assert.Equal(t, 1, result.Code, what)
			assert.Contains(t, result.Stderr, message, what)
		}
	}
	aside := filepath.Join(t.TempDir(), "aside")
	for lost, message := range map[string]string{
		"etcd": "etcd's data is missing", "etcd/member/wal": "write-ahead log is missing", "etcd/member/snap/db": "database is missing",
		"pki": "ca.key is missing", "pki/service-account.key": "service-account.key is missing",
	} {
		require.NoError(t, os.Rename(filepath.Join(s.Dir, lost), aside))
		refused(lost, message)
		require.NoError(t, os.Rename(aside, filepath.Join(s.Dir, lost)))
	}
	database := filepath.Join(s.Dir, "etcd/member/snap/db")
	require.NoError(t, errors.Join(os.Rename(database, aside), os.WriteFile(database, []byte(strings.Repeat("junk", 10_000)), 0o600)))
	refused("a database of junk", "if its files are damaged")
	require.NoError(t, os.Rename(aside, database))

	for _, remade := range []string{"certs", "admin.kubeconfig", "format", "pki/ca.crt", "pki/front-proxy-ca.crt", "pki/front-proxy-ca.key"} {
		require.NoError(t, os.RemoveAll(filepath.Join(s.Dir, remade)))
	}
	oldAdmin := s.Admin
	s.Start()
	oldAdmin.InProject("a").Get(secrets + "/kept")
}

func TestABackupOfAFullDatabaseRestoresToOneWithRoom(t *testing.T) {
	t.Parallel()
	s, file := harness.New(t), filepath.Join(t.TempDir(), "backup.zip")
	s.Start("--embedded-etcd-quota=8Mi", "--max-write-bytes-per-second=2Mi")
	a := s.Organization("acme", "alice").Project("a")
	// Only an operator's small writes go on until etcd itself refuses.
	for i := 0; s.Admin.InProject("a").Do(http.MethodPost, configMaps, holding(fmt.Sprint("o", i), 60_000)).Code != http.StatusInsufficientStorage; i++ {
		require.Less(t, i, 500, "the database never filled")
	}
	require.Zero(t, apiserver(t, "backup", "--data-dir", s.Dir, file).Code)
	stored := a.Get(configMaps).Names()
	s.Kill()
	assert.Contains(t, apiserver(t, "backup", "verify", file).Stderr, "is whole")
	assert.Equal(t, 1, apiserver(t, "backup", "verify", s.Kubeconfig()).Code)

	// Each time, a client comes with a revision from the time before.
	lastSeen := "1"
	for range 2 {
		s.Dir = filepath.Join(t.TempDir(), "restored")
		require.Zero(t, apiserver(t, "restore", "--data-dir", s.Dir, file).Code)
		s.Start()
		assert.Equal(t, stored, a.Get(configMaps).Names())
		a.Create(secrets, named("first"))
		assert.Equal(t, http.StatusGone, a.Watch(resumeFrom(secrets, lastSeen)).Next().Code)
		lastSeen = a.Create(secrets, named("second")).Object().ResourceVersion
		s.Kill()
	}
}

func TestScheduledBackups(t *testing.T) {
	t.Parallel()
	folder := filepath.Join(t.TempDir(), "not yet made")
	s := harness.Start(t, "--backup-dir", folder, "--backup-interval=1s", "--backup-keep=2")
	seen := sets.New[string]()
	var kept []string
	harness.Until(t, "four backups", func() bool {
		kept, _ = filepath.Glob(filepath.Join(folder, "*.zip")) // The pattern is well formed.
		return seen.Insert(kept...).Len() >= 4 && len(kept) == 2
	})
	awaitMetric(t, s, isPositive, "tenantplane_backup_age_seconds")
	require.Zero(t, s.Stop())
	kept, err := filepath.Glob(filepath.Join(folder, "*.zip"))
	require.NoError(t, err)
	assert.Zero(t, apiserver(t, "restore", "--data-dir", filepath.Join(t.TempDir(), "restored"), kept[0]).Code)
}

func TestAFullDiskRefusesWritesUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	disk := t.TempDir()
	if output, err := exec.Command("mount", "-t", "tmpfs", "-o", "size=280m,mode=700", "tmpfs", disk).CombinedOutput(); err != nil {
		t.Skipf("cannot mount a small disk: %s", output)
	}
	t.Cleanup(func() { assert.NoError(t, exec.Command("umount", disk).Run()) })
	s := harness.New(t)
	s.Dir = filepath.Join(disk, "data")
	s.Start()
	a := s.Organization("acme", "alice").Project("a")
	var last harness.Response
	for i := 0; i < 200 && last.Code != http.StatusInsufficientStorage; i++ {
		last = a.Do(http.MethodPost, configMaps, holding(fmt.Sprint("o", i), 1_000_000))
	}
	require.Contains(t, last.Body, "disk is full")
	a.Delete(configMaps + "/o0")

	// etcd writes its database a moment after it answers, and stops if it cannot. A snapshot has it do that now.
	require.Zero(t, apiserver(t, "backup", "--data-dir", s.Dir, filepath.Join(t.TempDir(), "backup.zip")).Code)

	// Something else takes every byte that is left.
	other := filepath.Join(disk, "other")
	require.Error(t, os.WriteFile(other, make([]byte, 200<<20), 0o600))
	a.Want(http.StatusInsufficientStorage, http.MethodPost, secrets, named("x"))
	a.Get(configMaps + "/o1")
	harness.Until(t, "history to give way, and say so", func() bool { return s.Admin.Metric("tenantplane_history_lag_seconds") > 0.5 })

	require.NoError(t, errors.Join(os.Remove(other), exec.Command("mount", "-o", "remount,size=500m", disk).Run()))
	a.Create(secrets, named("x"))
}

func TestTheServerKeepsWhatAnOperatorAddsToItsKubeconfig(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	require.Zero(t, s.Stop())
	original, err := os.ReadFile(s.Kubeconfig())
	require.NoError(t, err)
	edited := "# Mine.\n" + strings.Replace(string(original), "    server:", "    tls-server-name: localhost\n    server:", 1)
	require.NoError(t, os.WriteFile(s.Kubeconfig(), []byte(edited), 0o600))
	s.Start()
	kept, err := os.ReadFile(s.Kubeconfig())
	require.NoError(t, err)
	assert.Equal(t, edited, string(kept))

	require.Zero(t, s.Stop())
	s.Port = harness.FreePort(t)
	s.Start()
	config, err := clientcmd.BuildConfigFromFlags("", s.Kubeconfig())
	require.NoError(t, err)
	assert.Equal(t, "localhost", config.ServerName)
}
