package integration_test

import (
	"archive/zip"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// The fixtures were written by release 2's own programs. Never write them again. Their keys protect nothing.
const format2 = "testdata/format-2/"

var format2Flags = []string{
	ownAPIsOn, "--discovery-policy", format2 + "policy.yaml", "--encryption-provider-config", format2 + "encryption.yaml",
	// They have a backend that is down, and a sweep that waits for it.
	"--service-endpoint=away/away=127.0.0.1:1",
}

func unzip(t *testing.T, file, dir string) {
	archive, err := zip.OpenReader(file)
	require.NoError(t, err)
	defer archive.Close()
	require.NoError(t, os.CopyFS(dir, archive))
}

func TestFormat2StillOpens(t *testing.T) {
	t.Parallel()
	for name, unpack := range map[string]func(t *testing.T, dir string) (token string, flags []string){
		"data directory": func(t *testing.T, dir string) (string, []string) {
			unzip(t, format2+"data-dir.zip", dir)
			return "token", nil
		},
		"backup": func(t *testing.T, dir string) (string, []string) {
			require.Zero(t, apiserver(t, "restore", "--data-dir", dir, format2+"backup.zip").Code)
			return "token", nil
		},
		"outside etcd": func(t *testing.T, dir string) (string, []string) {
			unzip(t, format2+"outside.zip", dir)
			etcd := harness.StartEtcd(t, 1)
			etcd.Restore(filepath.Join(dir, "outside-etcd.db"))
			return "outside-token", []string{etcd.Flag()}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := harness.New(t, format2Flags...)
			token, flags := unpack(t, s.Dir)
			s.Start(flags...)
			assert.Equal(t, "3\n", readFile(t, filepath.Join(s.Dir, "format")))
			a, b := s.As("alice").InProject("a"), s.As("bob").InProject("b")
			for project, c := range map[string]*harness.Client{"a": a, "b": b, "platform": s.Admin} {
				assert.Equal(t, project, c.Get(configMaps+"/kept").Field("data", "of"))
				assert.Equal(t, []string{"kept"}, c.Get("/apis/example.com/v1/namespaces/default/widgets").Names())
				assert.Len(t, c.Get(secrets+"/kept").Object().OwnerReferences, 1)
			}
			assertHasOwnAPIs(t, a)
			s.As(readFile(t, format2+token)).InProject("a").Get(configMaps)
			s.Admin.InProject("a").Get(leases + "/kept")
			a.Get("/api/v1/namespaces/default/events/kept")
			a.Want(http.StatusNotFound, http.MethodGet, leases, "")
			s.Admin.AwaitBody("/apis/storagemigration.k8s.io/v1/storageversionmigrations/done", "Succeeded")
			assertSuspended(t, b, http.MethodPost, secrets, named("more"))

			planned := b.In(scope.ForOrganization("other")).Project("planned")
			assert.Equal(t, []string{"starter"}, planned.Get(configMaps).Names())
			assert.Contains(t, planned.Want(http.StatusForbidden, http.MethodPost, configMaps, named("more")).Body, "the plan small")
			a.InProject("leaving").Patch(configMaps+"/held", release)
			s.Admin.AwaitCode(http.StatusNotFound, harness.Projects+"/leaving")

			require.Zero(t, s.Stop())
			older := harness.New(t, flags...)
			older.Program = harness.Release(t, 1)
			if flags == nil {
				older.Dir = s.Dir
			}
			assert.Contains(t, older.Refuses(), "it has format 3")
		})
	}
}

func assertHasOwnAPIs(t *testing.T, c *harness.Client) {
	assert.Equal(t, "3", c.Get(gizmos+"/kept").Field("spec", "size"))
	c.Want(http.StatusUnprocessableEntity, http.MethodPost, secrets, named("bad"))
	assert.Equal(t, "policy", c.Create(serviceAccounts, named("new")).Object().Labels["by"])
}

func TestRelease2sArchiveImports(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, format2Flags...)
	defineWidgets(s)
	acme := s.Organization("acme", "alice")
	a := acme.Project("a")
	optedIn(s, a)
	plugin{t: t, kubeconfig: s.Kubeconfig()}.run("import a --file " + format2 + "archive.zip")
	assertHasOwnAPIs(t, a)
	assert.Equal(t, a.Get(configMaps+"/kept").Object().UID, a.Get(secrets + "/kept").Object().OwnerReferences[0].UID)
}
