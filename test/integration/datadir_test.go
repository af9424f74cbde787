package integration_test

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestBackupAndRestore(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	// Too long for a socket's path, and with a space in it.
	s.Dir = filepath.Join(t.TempDir(), strings.Repeat("long ", 25))
	s.Start()
	a, file := s.Organization("acme", "alice").Project("a"), filepath.Join(t.TempDir(), "backup.zip")
	robot := s.As(accountToken(a, "robot", "cluster-admin")).InProject("a")
	a.Create(secrets, named("before"))

	require.Zero(t, apiserver(t, "backup", "--data-dir", s.Dir, file).Code)
	assert.Contains(t, apiserver(t, "backup", "--data-dir", s.Dir, file).Stderr, "exists already")
	lostVersion := a.Create(secrets, named("after")).Object().ResourceVersion
	s.Kill()
	assert.Contains(t, apiserver(t, "backup", "--data-dir", s.Dir, file+"2").Stderr, "no server")
	assert.Contains(t, apiserver(t, "restore", "--data-dir", s.Dir, file).Stderr, "not empty")

	whole, err := os.ReadFile(file)
	require.NoError(t, err)
	s.Dir = filepath.Join(t.TempDir(), "restored")
	require.NoError(t, os.MkdirAll(filepath.Join(s.Dir, "lost+found"), 0o755))
	damaged := slices.Clone(whole)
	damaged[len(damaged)/2] ^= 0xff
	for _, content := range [][]byte{whole[:len(whole)/2], damaged} {
		assert.Equal(t, 1, apiserver(t, "restore", "--data-dir", s.Dir, harness.WriteFile(t, "bad.zip", string(content))).Code)
	}
	require.Zero(t, apiserver(t, "restore", "--data-dir", s.Dir, file).Code)

	s.Start()
	assert.Equal(t, []string{"before"}, robot.Get(secrets).Names(), "with the old token, and the old CA")
	assert.Equal(t, http.StatusGone, robot.Watch(secrets+"?resourceVersion="+lostVersion).Next().Code)
	a.Create(secrets, named("again"))
}

func TestANewerFormatIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Dir = filepath.Dir(harness.WriteFile(t, "format", "4\n"))
	result := harness.Run(t, s.Command())
	assert.Equal(t, 1, result.Code)
	assert.Contains(t, result.Stderr, "it has format 4")
	entries, err := os.ReadDir(s.Dir)
	require.NoError(t, err)
	assert.Len(t, entries, 1)
}

func TestOtherPeoplesFilesAreLeftAlone(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Dir = filepath.Dir(harness.WriteFile(t, "notes.txt", ""))
	require.NoError(t, os.Chmod(s.Dir, 0o755))
	assert.Contains(t, harness.Run(t, s.Command()).Stderr, "holds other files")
	info, err := os.Stat(s.Dir)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o755), info.Mode().Perm())

	const halfEdited = "contexts: [mine"
	s.Dir = filepath.Dir(harness.WriteFile(t, "admin.kubeconfig", halfEdited))
	require.NoError(t, os.Chmod(s.Dir, 0o700))
	assert.Contains(t, harness.Run(t, s.Command()).Stderr, "mend or delete "+s.Kubeconfig())
	kept, err := os.ReadFile(s.Kubeconfig())
	require.NoError(t, err)
	assert.Equal(t, halfEdited, string(kept))
}

// TestFormat1StillOpens reads data that the first release wrote. Never write the fixtures
// again: add others for a new format. Their keys protect nothing.
func TestFormat1StillOpens(t *testing.T) {
	t.Parallel()
	for name, unpack := range map[string]func(*testing.T, string){
		"data directory": func(t *testing.T, dir string) { unzip(t, "testdata/format-1/data-dir.zip", dir) },
		"backup": func(t *testing.T, dir string) {
			require.Zero(t, apiserver(t, "restore", "--data-dir", dir, "testdata/format-1/backup.zip").Code)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := harness.New(t, harness.FilterOn, "--discovery-policy", "testdata/format-1/policy.yaml")
			unpack(t, s.Dir)
			s.Start()
			for _, tenant := range []string{harness.Projects + "/a", harness.Organizations + "/acme"} {
				s.Admin.AwaitBody(tenant, initialized)
				turnNotReady(s, tenant)
			}
			const widgets = "/apis/example.com/v1/namespaces/default/widgets"
			for project, c := range map[string]*harness.Client{"a": s.As("alice").InProject("a"), "b": s.As("alice").InProject("b"), "platform": s.Admin} {
				assert.Equal(t, project, c.Get(configMaps+"/kept").Field("data", "of"))
				assert.Equal(t, []string{"kept"}, c.Get(widgets).Names())
				assert.Equal(t, []string{"kept"}, c.Get(secrets).Names())
			}
			assert.Equal(t, []string{"a", "b"}, s.As("alice").In(scope.ForOrganization("acme")).Get(harness.Projects).Names())
			assert.NotContains(t, s.As("alice").InProject("a").Get("/apis").Body, "example.com", "the stored policy holds")
			assert.Contains(t, s.As("alice").InProject("b").Get("/apis").Body, "example.com", "the policy file holds")
			token, err := os.ReadFile("testdata/format-1/token")
			require.NoError(t, err)
			s.As(string(token)).InProject("a").Get(configMaps)
		})
	}
}
