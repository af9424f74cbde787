package integration_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestAnInstallationMovesOutAcrossAndBackWithItsActivityAndItsBills(t *testing.T) {
	t.Parallel()
	first, second, database := harness.StartEtcd(t, 1), harness.StartEtcd(t, 1), harness.StartPostgres(t)
	s := harness.Start(t)
	web := s.Organization("acme", "alice").Project("web")
	acme := s.As("alice").In(scope.ForOrganization("acme"))
	robot := s.As(accountToken(web, "robot", "view")).InProject("web")
	move := func(flags ...string) harness.Result {
		return apiserver(t, append([]string{"storage", "move", "--data-dir", s.Dir}, flags...)...)
	}
	from := func(etcd *harness.Etcd) string { return "--from-etcd-servers=" + strings.Join(etcd.Endpoints, ",") }

	var names, lines []string
	var billed int64
	// use checks that all which came before is there, and adds to it.
	use := func(name string) {
		assert.ElementsMatch(t, names, robot.Get(configMaps).Names())
		assert.GreaterOrEqual(t, billOf(acme)["web"].Requests, billed)
		web.Create(configMaps, named(name))
		names, lines = append(names, name), append(lines, "alice create configmaps "+name)
		assert.Equal(t, lines, linesOf(activityOf(web, "target.resource=configmaps")))
		billed = billOf(acme)["web"].Requests
	}
	moveAndStart := func(moveFlags []string, serverFlags ...string) {
		version := web.Get(configMaps).List().ResourceVersion
		seen, err := strconv.Atoi(version)
		require.NoError(t, err)
		require.Zero(t, s.Stop())
		moved := move(moveFlags...)
		require.Zero(t, moved.Code, moved.Stderr)
		s.Start(append(serverFlags, database.Flag())...)
		assert.Equal(t, http.StatusGone, robot.Watch(resumeFrom(configMaps, version)).Next().Code)
		for _, item := range robot.Get(configMaps).List().Items {
			now, err := strconv.Atoi(item.ResourceVersion)
			require.NoError(t, err)
			assert.Greater(t, now, seen, "an update that was based on an old version must not get through")
		}
	}

	use("embedded")
	require.Zero(t, s.Stop())
	assert.Contains(t, move(first.Flag()).Stderr, "holds tenants' activity and usage")
	s.Start()
	moveAndStart([]string{first.Flag(), database.Flag()}, first.Flag())
	use("first")

	assert.Contains(t, move(from(first), second.Flag()).Stderr, "stop every replica first")
	assert.Contains(t, move(from(first), first.Flag()).Stderr, "a move replaces nothing")
	moveAndStart([]string{from(first), second.Flag()}, second.Flag())
	use("second")
	assert.Contains(t, harness.New(t).Refuses(first.Flag()), "its data has been moved")

	require.Zero(t, s.Stop())
	assert.Contains(t, move(from(second), "--data-dir", filepath.Join(s.Dir, "mistyped")).Stderr, "no server has run in")
	assert.Contains(t, move(from(second)).Stderr, "holds an old copy")
	require.NoError(t, os.RemoveAll(filepath.Join(s.Dir, "etcd")))
	assert.Contains(t, move(from(first)).Stderr, "its data has been moved")
	s.Start(second.Flag(), database.Flag())
	moveAndStart([]string{from(second)})
	use("back")
}

func TestAMoveGoesOnOnlyWhereItStopped(t *testing.T) {
	t.Parallel()
	abandoned, target := harness.StartEtcd(t, 1), harness.StartEtcd(t, 1)
	s := harness.Start(t, "--history-database=none")
	web := s.Organization("acme", "alice").Project("web")
	require.Zero(t, s.Stop())
	moveTo := func(etcd *harness.Etcd) harness.Result {
		return apiserver(t, "storage", "move", "--data-dir", s.Dir, etcd.Flag())
	}

	abandoned.Put("/registry/tenantplane/moving", "an earlier attempt")
	moved := moveTo(target)
	require.Zero(t, moved.Code, moved.Stderr)
	assert.Contains(t, moveTo(abandoned).Stderr, "its data has been moved")
	assert.Contains(t, harness.New(t).Refuses(abandoned.Flag()), "did not finish")
	assert.Contains(t, s.Refuses(), "give --etcd-servers again")

	// This is what a move leaves if it is killed just before its last step.
	abandoned.Put("/registry/tenantplane/moving", "this attempt")
	s.Start(target.Flag())
	web.Get(configMaps)
	target.Put("/registry/tenantplane/moved", "this attempt")
	harness.Until(t, "a replica that has been left behind to stop", s.Exited)
	finished := apiserver(t, "storage", "move", "--from-etcd-servers="+target.Endpoints[0], abandoned.Flag())
	require.Zero(t, finished.Code, finished.Stderr)
	mark, err := abandoned.Client.Get(t.Context(), "/registry/tenantplane/moving")
	require.NoError(t, err)
	assert.Empty(t, mark.Kvs)
}

func TestAMoveRefusesAnEtcdThatIsFarBehindWhatClientsHaveSeen(t *testing.T) {
	t.Parallel()
	target, s, backup := harness.StartEtcd(t, 1), harness.Start(t), filepath.Join(t.TempDir(), "backup.zip")
	require.Zero(t, apiserver(t, "backup", "--data-dir", s.Dir, backup).Code)
	require.Zero(t, s.Stop())
	s.Dir = filepath.Join(t.TempDir(), "restored")
	require.Zero(t, apiserver(t, "restore", "--data-dir", s.Dir, backup).Code)
	assert.Contains(t, apiserver(t, "storage", "move", "--data-dir", s.Dir, target.Flag(), "--history-database=none").Stderr, "--bump-revision")
	s.Start()
}
