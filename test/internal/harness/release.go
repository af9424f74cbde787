package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

const release1 = "acd58784d9c3afa09e0f39986befd56ec7f58439"

// Release1 returns the first release's apiserver, which it builds from git's history once and keeps under bin/.
// It skips the test if the history is not there.
func Release1(t testing.TB) string {
	t.Helper()
	program := Root("bin", "release-1", "apiserver")
	if _, err := os.Stat(program); err == nil {
		return program
	}
	source := t.TempDir()
	archive := filepath.Join(source, "source.tar")
	if Run(t, exec.Command("git", "-C", Root(), "archive", "--output", archive, release1)).Code != 0 {
		t.Skip("git's history does not reach back to release 1")
	}
	for _, command := range []*exec.Cmd{exec.Command("tar", "-xf", archive), exec.Command("go", "build", "-o", program, "./cmd/apiserver")} {
		command.Dir = source
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	return program
}
