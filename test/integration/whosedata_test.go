package integration_test

import (
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestAKubernetesClustersEtcdIsLeftAlone(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t, 1)
	cluster := harness.StartKubeAPIServerOn(t, etcd)
	cluster.Admin.AwaitCode(http.StatusOK, namespaces+"/kube-system")
	cluster.Kill()
	before := etcd.Revision()
	assert.Contains(t, harness.New(t).Refuses(etcd.Flag()), "it holds a Kubernetes cluster's data")
	assert.Contains(t, harness.New(t).Refuses(etcd.Flag(), "--etcd-prefix=/"), "keys that are not tenantplane's")
	written, err := etcd.Client.Get(t.Context(), "/", clientv3.WithPrefix(), clientv3.WithMinModRev(before+1))
	require.NoError(t, err)
	assert.Empty(t, written.Kvs)
	harness.Start(t, etcd.Flag(), "--etcd-prefix=/tenantplane")
}

func TestANewDatabaseSaysSoAndPrunesNobodysBackups(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	flags := []string{"--backup-dir", folder, "--backup-interval=1s", "--backup-keep=1"}
	backups := func() []string {
		files, err := filepath.Glob(filepath.Join(folder, "*.zip"))
		require.NoError(t, err)
		return files
	}
	original := harness.Start(t, flags...)
	harness.Until(t, "a backup", func() bool { return len(backups()) > 0 })
	require.Zero(t, original.Stop())
	good := backups()

	mistaken, seen := harness.Start(t, flags...), sets.New(good...)
	harness.Until(t, "three more backups", func() bool { return seen.Insert(backups()...).Len() >= len(good)+3 })
	require.Zero(t, mistaken.Stop())
	assert.Subset(t, backups(), good)
	assert.Less(t, len(backups()), len(good)+3, "it prunes its own")
	assert.Contains(t, mistaken.Logs(), mistaken.Dir+" (a new, empty database)")
	original.Start()
	assert.NotContains(t, original.Logs(), "empty database")
}

// TestMovingToAnOutsideEtcd follows the manual, and makes each slip on the way.
func TestMovingToAnOutsideEtcd(t *testing.T) {
	t.Parallel()
	etcd, s := harness.StartEtcd(t, 1), harness.Start(t, harness.EncryptWith(t, "key"))
	a := s.Organization("acme", "alice").Project("a")
	robot := s.As(accountToken(a, "robot", "cluster-admin")).InProject("a")
	a.Create(secrets, named("private"))
	a.Create("/api/v1/namespaces/default/events", "{metadata: {name: e}, involvedObject: {namespace: default}}")
	storeLarge(a, configMaps, 4, 900_000)
	oldVersion := a.Get(secrets).List().ResourceVersion
	move := func() harness.Result {
		return apiserver(t, "storage", "move", "--data-dir", s.Dir, etcd.Flag(), "--history-database=none")
	}
	assert.Contains(t, move().Stderr, "in use by another process")
	require.Zero(t, s.Stop())

	assert.Contains(t, s.Refuses(etcd.Flag()), "apiserver storage move")
	assert.Contains(t, s.Refuses("--etcd-servers="), "--etcd-servers is blank")
	assert.Contains(t, s.Refuses("--etcd-prefix=/mistyped"), "it is empty")
	etcd.Put("/registry/somebodys", "")
	assert.Contains(t, move().Stderr, "a move replaces nothing")
	// This is what a move leaves if it is killed.
	etcd.Put("/registry/tenantplane/moving", "")
	assert.Contains(t, harness.New(t).Refuses(etcd.Flag()), "a move that did not finish")

	moved := move()
	require.Zero(t, moved.Code, moved.Stderr)
	assert.Equal(t, 1, move().Code)
	assert.Contains(t, s.Refuses(), "give --etcd-servers again")
	s.Start(etcd.Flag())
	assert.Equal(t, []string{"private"}, robot.Get(secrets).Names())
	assert.Len(t, robot.Get(configMaps).Names(), 4)
	assert.Equal(t, http.StatusGone, robot.Watch(resumeFrom(secrets, oldVersion)).Next().Code)
	event, err := etcd.Client.Get(t.Context(), "/registry/events/a/default/e")
	require.NoError(t, err)
	assert.NotZero(t, event.Kvs[0].Lease, "an Event still expires")
}

func TestABackupHasTheKeysThatAreInUse(t *testing.T) {
	t.Parallel()
	s, keys, file := harness.Start(t), t.TempDir(), filepath.Join(t.TempDir(), "backup.zip")
	require.Zero(t, s.Stop())
	require.Zero(t, apiserver(t, "init-pki", keys).Code)
	s.Start("--pki-dir", keys)
	token := accountToken(s.Organization("acme", "alice").Project("a"), "robot", "view")
	assert.Contains(t, apiserver(t, "backup", "--data-dir", s.Dir, "--pki-dir", filepath.Join(s.Dir, "pki"), file+"2").Stderr, "the server uses the keys in "+keys)
	require.Zero(t, apiserver(t, "backup", "--data-dir", s.Dir, file).Code)
	require.Zero(t, s.Stop())
	assert.Contains(t, s.Refuses(), "last used with --pki-dir="+keys)

	s.Dir = filepath.Join(t.TempDir(), "restored")
	require.Zero(t, apiserver(t, "restore", "--data-dir", s.Dir, file).Code)
	s.Start()
	s.As(token).InProject("a").Get(configMaps)
}

func TestEncryptionDoesNotEndByAccident(t *testing.T) {
	t.Parallel()
	s, encrypting := harness.New(t), harness.EncryptWith(t, "key")
	s.Start(encrypting)
	a := s.Organization("acme", "alice").Project("a")
	a.Create(secrets, named("private"))
	require.Zero(t, s.Stop())
	edited := func(old, replacement string) string {
		flag, file, _ := strings.Cut(encrypting, "=")
		return flag + "=" + harness.WriteFile(t, "encryption.yaml", strings.Replace(readFile(t, file), old, replacement, 1))
	}
	for _, flags := range [][]string{{}, {"--watch-cache=false"}, {edited("[secrets]", "[leases.coordination.k8s.io]")}} {
		assert.Contains(t, s.Refuses(flags...), "secrets are encrypted in etcd")
	}

	s.Start(edited("providers: [", "providers: [{identity: {}}, "))
	operate(t, s, 0, "migrate secrets")
	require.Zero(t, s.Stop())
	s.Start()
	a.Get(secrets + "/private")
}

func TestTheImageKeepsItsDataInAVolume(t *testing.T) {
	dockerfile := readFile(t, harness.Root("Dockerfile"))
	workDirs := regexp.MustCompile(`(?m)^WORKDIR (.*)$`).FindAllStringSubmatch(dockerfile, -1)
	assert.Contains(t, dockerfile, "\nVOLUME "+workDirs[len(workDirs)-1][1]+"\n", "the default data directory is in the working directory")
}

func TestARunningReplicaNeverTakesAnotherInstallationForItsOwn(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t, 1)
	s := harness.Start(t, etcd.Flag())
	assert.Contains(t, s.Admin.Get("/apis/resourcemanager.miloapis.com/v1alpha1").Body, "organizations", "a first start is ready only with its own kinds")
	s.Organization("acme", "alice")

	// This is what a replica with a new directory makes of an etcd that has lost everything.
	other := harness.StartEtcd(t, 1)
	require.Zero(t, harness.Start(t, other.Flag(), "--pki-dir", filepath.Join(s.Dir, "pki")).Stop())
	etcd.Restore(other.Snapshot())
	harness.Until(t, "the refusal", func() bool { return strings.Contains(s.Logs(), "another installation") })
	s.Admin.Want(http.StatusServiceUnavailable, http.MethodGet, harness.Organizations, "")
}
