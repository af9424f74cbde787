package integration_test

import (
	"bytes"
	"encoding/base64"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// historyFilesOf returns every byte of a server's SQLite database.
func historyFilesOf(t *testing.T, s *harness.Server) (all string) {
	files, err := filepath.Glob(filepath.Join(s.Dir, "history.db*"))
	require.NoError(t, err)
	for _, file := range files {
		info, err := os.Stat(file)
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o600), info.Mode().Perm(), file)
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		all += string(content)
	}
	return all
}

func rotate(c *harness.Client, name string, values ...string) {
	c.Create(secrets, fmt.Sprintf("{metadata: {name: %s}, stringData: {k: %s}}", name, values[0]))
	for _, value := range values[1:] {
		c.Patch(secrets+"/"+name, "stringData: {k: "+value+"}")
	}
}

func TestForgettingErasesAtOnce(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	web, other := acme.Project("web"), acme.Project("other")
	alice := plugin{t: t, kubeconfig: acme.Kubeconfig()}
	rotate(web, "leaked", "leaked-value")
	rotate(web, "sound", "sound-value")
	rotate(other, "leaked", "others-value", "new")
	before := " --at " + now(web)
	web.Patch(secrets+"/sound", "stringData: {k: new}")
	activityOf(web, "")
	web.Patch(secrets+"/leaked", "stringData: {k: new}")

	awaitAdmin(s, web, "web", "bob").Want(http.StatusForbidden, http.MethodPost, erasures, "{}")
	assert.Contains(t, alice.fails("forget web --kind secrt --yes"), "no kind named")
	assert.Contains(t, alice.fails("forget web --kind secret --name laeked --yes"), "no such object")
	assert.Contains(t, alice.fails("forget web --kind secret --name leaked"), "nothing was changed")
	require.Contains(t, historyFilesOf(t, s), "leaked-value")
	assert.Contains(t, alice.run("forget web --kind secret --name leaked --yes"), "Erased 1 old values")
	assert.NotContains(t, historyFilesOf(t, s), "leaked-value")
	assert.Contains(t, alice.fails("export web"+before+archiveFlag(t)), "has been erased")
	assert.Regexp(t, `(?s)skip +secrets default/leaked .*erased.*updated 1`, alice.run("restore web --yes"+before))

	alice.run("forget web --yes")
	assert.NotContains(t, historyFilesOf(t, s), "sound-value")
	assert.Contains(t, alice.fails("restore web --yes"+before), "have been erased")
	assert.Contains(t, historyFilesOf(t, s), "others-value")
	alice.run("forget --organization acme --yes")
	assert.NotContains(t, historyFilesOf(t, s), "others-value")
	assert.Equal(t, []string{"alice forget secrets leaked", "alice forget"}, linesOf(activityOf(web, "verb=forget")))
	assert.Len(t, activityOf(web, "target.name=leaked,verb!=forget"), 2)
}

func TestOldValuesAreEncryptedAndRotated(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	web := s.Organization("acme", "alice").Project("web")
	rotate(web, "s", "clear-1")
	line := "restore web --yes --at " + now(web)
	web.Patch(secrets+"/s", "stringData: {k: clear-2}")
	restart := func(flags ...string) {
		require.Zero(t, s.Stop())
		s.Start(flags...)
	}
	status := func() string { return apiserver(t, "storage", "status", "--kubeconfig", s.Kubeconfig()).Stdout }

	restart(harness.EncryptWith(t, "a"))
	harness.Until(t, "the old value to be encrypted", func() bool { return strings.Contains(historyFilesOf(t, s), "aesgcm/a") })
	restart(withIdentity(t, harness.EncryptWith(t, "a")))
	web.Patch(secrets+"/s", "stringData: {k: clear-3}")
	web.Patch(secrets+"/s", "stringData: {k: clear-4}")
	assert.Regexp(t, `secrets +history +aesgcm/a +3`, status())
	harness.Until(t, "the log to be emptied", func() bool { return !strings.Contains(historyFilesOf(t, s), "clear-") })

	restart(harness.EncryptWith(t, "b", "a"))
	assert.Regexp(t, `secrets +history +aesgcm/a \(old\) +3`, status())
	require.Zero(t, apiserver(t, "migrate", "secrets", "--kubeconfig", s.Kubeconfig()).Code)
	assert.NotContains(t, status(), "aesgcm/a")
	restart(harness.EncryptWith(t, "b"))
	plugin{t: t, kubeconfig: web.Kubeconfig()}.run(line)
	assert.Equal(t, base64.StdEncoding.EncodeToString([]byte("clear-1")), web.Get(secrets+"/s").Field("data", "k"))
	assert.NotContains(t, historyFilesOf(t, s), "clear-")
}

// withIdentity lets a configuration read what was stored before it.
func withIdentity(t *testing.T, flag string) string {
	name, file, _ := strings.Cut(flag, "=")
	config, err := os.ReadFile(file)
	require.NoError(t, err)
	return name + "=" + harness.WriteFile(t, "identity.yaml", strings.TrimSuffix(string(config), "]}]")+", {identity: {}}]}]")
}

func TestAHeavyWriterLosesOnlyItsOwnOldValues(t *testing.T) {
	t.Parallel()
	onBothDatabases(t, func(t *testing.T, flags ...string) {
		s := harness.Start(t, flags...)
		s.Admin.Create("/apis/tenantplane.io/v1alpha1/plans",
			"{apiVersion: tenantplane.io/v1alpha1, kind: Plan, metadata: {name: small}, spec: {limits: {historyBytes: 1Mi, historyDays: 2}}}")
		acme := s.Organization("acme", "alice")
		s.Admin.Patch(harness.Organizations+"/acme", "metadata: {labels: {tenantplane.io/plan: small}}")
		loud, quiet, alice := acme.Project("loud"), acme.Project("quiet"), plugin{t: t, kubeconfig: acme.Kubeconfig()}
		rotate(quiet, "s", "old")
		rotate(loud, "s", "old")
		before := " --dry-run --at " + now(quiet)
		quiet.Delete(secrets + "/s")
		var recently string
		for i := range 20 {
			recently = " --dry-run --at " + now(loud)
			loud.Patch(secrets+"/s", fmt.Sprintf("stringData: {k: %s%d}", strings.Repeat("x", 200_000), i))
		}
		harness.Until(t, "the limit", func() bool {
			return strings.Contains(harness.Run(t, alice.command("restore loud"+before)).Stderr, "over its limit")
		})
		assert.Contains(t, alice.run("restore loud"+recently), "update 1")
		assert.Contains(t, alice.run("restore quiet"+before), "create 1")
		assert.Len(t, activityOf(loud, "target.name=s"), 2)

		alice.run("delete quiet")
		var deleted tenantplane.DeletedProjectList
		acme.Get(deletedProjects).Into(&deleted)
		assert.Equal(t, 48*time.Hour, deleted.Items[0].KeptUntil.Sub(deleted.Items[0].DeletedAt.Time))
	})
}

func TestADatabaseThatIsBrokenFailsNoRequestAndAnothersIsRefused(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	web := s.Organization("acme", "alice").Project("web")
	require.Zero(t, s.Stop())
	file := filepath.Join(s.Dir, "history.db")

	another := harness.Start(t)
	require.Zero(t, another.Stop())
	require.NoError(t, os.Rename(filepath.Join(another.Dir, "history.db"), file))
	assert.Contains(t, s.Refuses(), "history of another installation")

	require.NoError(t, os.WriteFile(file, bytes.Repeat([]byte("junk"), 4096), 0o600))
	s.Start()
	web.Create(configMaps, named("c"))
	assert.NotContains(t, web.Want(http.StatusServiceUnavailable, http.MethodGet, activities, "").Body, s.Dir)
	assert.Contains(t, s.Logs(), "Cannot record history")
	require.Zero(t, apiserver(t, "backup", "--data-dir", s.Dir, filepath.Join(t.TempDir(), "backup.zip")).Code)
}

// historyFixture is a backup that this test wrote, with -write-fixtures. Its plan keeps history for a century.
const historyFixture = "testdata/format-3/history.zip"

var writeFixtures = flag.Bool("write-fixtures", false, "Write the fixtures of the current format that are missing.")

func writeHistoryFixture(t *testing.T) {
	s := harness.Start(t)
	s.Admin.Create("/apis/tenantplane.io/v1alpha1/plans",
		"{apiVersion: tenantplane.io/v1alpha1, kind: Plan, metadata: {name: long}, spec: {limits: {historyDays: 36500, activityDays: 36500}}}")
	acme := s.Organization("acme", "alice")
	s.Admin.Patch(harness.Organizations+"/acme", "metadata: {labels: {tenantplane.io/plan: long}}")
	web, gone, alice := acme.Project("web"), acme.Project("gone"), plugin{t: t, kubeconfig: acme.Kubeconfig()}
	rotate(web, "s", "first", "second")
	rotate(gone, "s", "kept")
	web.Create(configMaps, named("c"))
	before := now(web)
	web.Delete(configMaps + "/c")
	alice.run("restore web --yes --at " + before)
	alice.run("delete gone")
	require.Zero(t, apiserver(t, "backup", "--data-dir", s.Dir, historyFixture).Code)
}

func TestFormat3sHistoryOpens(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat(historyFixture); err != nil && *writeFixtures {
		writeHistoryFixture(t)
	}
	s := harness.New(t)
	require.Zero(t, apiserver(t, "restore", "--data-dir", s.Dir, historyFixture).Code)
	s.Start()
	web := s.As("alice").InProject("web")
	alice, entries := plugin{t: t, kubeconfig: web.Kubeconfig()}, activityOf(web, "target.resource=secrets")
	require.Equal(t, []string{"alice create secrets s", "alice update secrets s"}, linesOf(entries))
	assert.Equal(t, []string{"data.k"}, entries[1].Paths)
	assert.Contains(t, web.Get(restores).Body, "Succeeded")
	alice.run("restore web --kind secrets --yes --at " + entries[1].Name)
	assert.Equal(t, "Zmlyc3Q=", web.Get(secrets+"/s").Field("data", "k"))
	alice.run("undelete gone")
	assert.Equal(t, "a2VwdA==", web.InProject("gone").Get(secrets+"/s").Field("data", "k"))
}
