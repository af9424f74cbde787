//go:build faults

package faults_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	kills   = 20
	secrets = "/api/v1/namespaces/default/secrets"
)

func command(t *testing.T, args ...string) *exec.Cmd {
	return exec.Command(harness.Binary(t, "cmd/apiserver"), args...)
}

// timed runs a command to its end, and returns how long that took.
func timed(t *testing.T, args ...string) time.Duration {
	c, start := command(t, args...), time.Now()
	result := harness.Run(t, c)
	require.Zero(t, result.Code, result.Stderr)
	return time.Since(start)
}

func killedWithin(t *testing.T, random *rand.Rand, length time.Duration, args ...string) {
	p := harness.Spawn(t, command(t, args...))
	time.Sleep(time.Duration(random.Int64N(int64(length))))
	p.Kill()
}

// fillProjects returns alice in each of three projects.
func fillProjects(s *harness.Server, each, bytes int) (projects []*harness.Client) {
	acme := s.Organization("acme", "alice")
	for i := range 3 {
		project := acme.Project(fmt.Sprint("p", i))
		for j := range each {
			project.Create(secrets, fmt.Sprintf(`{"metadata":{"name":"s%d"},"stringData":{"k":%q}}`, j, strings.Repeat("x", bytes)))
		}
		projects = append(projects, project)
	}
	return projects
}

func TestKilledBackupsAndRestoresAreNeverWrongAndSilent(t *testing.T) {
	const each = 20
	random, s := rand.New(rand.NewPCG(1, 1)), harness.Start(t)
	projects, folder := fillProjects(s, each, 500_000), t.TempDir()
	whole := filepath.Join(folder, "whole.zip")
	took := timed(t, "backup", "--data-dir", s.Dir, whole)
	for i := range kills {
		file := filepath.Join(folder, fmt.Sprint(i, ".zip"))
		killedWithin(t, random, took, "backup", "--data-dir", s.Dir, file)
		if _, err := os.Stat(file); err == nil {
			timed(t, "backup", "verify", file)
		}
	}
	s.Kill()

	took = timed(t, "restore", "--data-dir", filepath.Join(t.TempDir(), "data"), whole)
	refusals := 0
	for range kills {
		s.Dir = filepath.Join(t.TempDir(), "data")
		killedWithin(t, random, took, "restore", "--data-dir", s.Dir, whole)
		if left, _ := filepath.Glob(filepath.Join(s.Dir, "[^.]*")); len(left) == 0 {
			continue
		}
		s.Launch()
		harness.Until(t, "the server to start or refuse", func() bool { return s.Exited() || s.HasBanner() })
		if s.Exited() {
			refusals++
			require.Contains(t, s.Logs(), "run `apiserver restore` again")
			timed(t, "restore", "--data-dir", s.Dir, whole)
			s.Start()
		}
		for _, project := range projects {
			require.Len(t, project.Get(secrets).Names(), each)
		}
		s.Kill()
	}
	assert.Positive(t, refusals, "no kill fell inside a restore")
}

func TestAMigrationOutlastsCrashes(t *testing.T) {
	const each, migrations = 400, "/apis/storagemigration.k8s.io/v1/storageversionmigrations"
	random, s := rand.New(rand.NewPCG(1, 1)), harness.New(t)
	s.Start(harness.EncryptWith(t, "old"))
	projects := fillProjects(s, each, 10)
	s.Kill()
	s.Start(harness.EncryptWith(t, "new", "old"))
	s.Admin.Create(migrations, "{metadata: {name: m}, spec: {resource: {resource: secrets}}}")
	for range kills {
		time.Sleep(time.Duration(random.IntN(50)) * time.Millisecond)
		s.Kill()
		s.Start(harness.EncryptWith(t, "new", "old"))
	}
	s.Admin.AwaitBody(migrations+"/m", `"type":"Succeeded"`)
	s.Kill()
	s.Start(harness.EncryptWith(t, "new"))
	for _, project := range projects {
		assert.Len(t, project.Want(http.StatusOK, http.MethodGet, secrets, "").Names(), each)
	}
}
