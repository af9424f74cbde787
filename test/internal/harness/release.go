package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

var releases = map[int]string{1: "acd58784d9c3afa09e0f39986befd56ec7f58439", 2: "3bb2f1ec4c9a8a36dd104079d1d6fb35e8918fe8"}

// buildingRelease keeps two tests from writing one binary at once.
var buildingRelease sync.Mutex

// Release returns an earlier release's apiserver, which it builds from git's history once and keeps under bin/.
// It skips the test if the history is not there.
func Release(t testing.TB, number int) string {
	t.Helper()
	buildingRelease.Lock()
	defer buildingRelease.Unlock()
	program := Root("bin", fmt.Sprint("release-", number), "apiserver")
	if _, err := os.Stat(program); err == nil {
		return program
	}
	source := t.TempDir()
	archive := filepath.Join(source, "source.tar")
	if Run(t, exec.Command("git", "-C", Root(), "archive", "--output", archive, releases[number])).Code != 0 {
		t.Skipf("git's history does not reach back to release %d", number)
	}
	for _, command := range []*exec.Cmd{exec.Command("tar", "-xf", archive), exec.Command("go", "build", "-o", program, "./cmd/apiserver")} {
		command.Dir = source
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	return program
}
