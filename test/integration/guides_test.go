package integration_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestGettingStarted(t *testing.T) {
	t.Parallel()
	runGuide(t, "docs/getting-started.md")
}

func TestTheGuideToProviders(t *testing.T) {
	t.Parallel()
	runGuide(t, "docs/providers.md")
}

// runGuide runs a page's shell blocks, in an empty directory, with the real kubectl. The first starts the server.
func runGuide(t *testing.T, page string, environment ...string) {
	harness.Program(t, "kubectl")
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```.*?```text\n(.*?)```").FindAllStringSubmatch(readFile(t, harness.Root(page)), -1)
	dir, programs := t.TempDir(), filepath.Dir(harness.Binary(t, "cmd/kubectl-project"))
	harness.Binary(t, "cmd/apiserver")
	shell := func(script string) *exec.Cmd {
		command := exec.Command("bash", "-euo", "pipefail", "-c", script)
		command.Dir, command.Env = dir, append(os.Environ(), "HOME="+dir, "PATH="+programs+":"+os.Getenv("PATH"))
		command.Env = append(command.Env, environment...)
		return command
	}
	server := harness.Spawn(t, shell(fmt.Sprint("exec ", strings.TrimSpace(blocks[0][1]), " --secure-port ", harness.FreePort(t))))
	harness.Until(t, "the banner", server.HasBanner)

	const between = "--- next block ---\n"
	script := "exec 2>&1\n"
	for _, block := range blocks[1:] {
		script += block[1] + "echo " + between
	}
	result := harness.Run(t, shell(script))
	require.Zero(t, result.Code, result.Stdout)
	for i, printed := range strings.Split(strings.TrimSuffix(result.Stdout, between), between) {
		assert.Regexp(t, patternOf(blocks[i+1][2]), printed)
	}
	assert.Empty(t, server.Errors())
}

// patternOf matches exactly what a page shows, but for ages and times. A line of dots stands for any lines.
func patternOf(shown string) string {
	pattern := regexp.MustCompile(`\b\d+s\b|\d{4}-\S+Z`).ReplaceAllString(regexp.QuoteMeta(shown), `\S+`)
	return "^" + regexp.MustCompile(`(?m)^\\\.\\\.\\\.\n`).ReplaceAllString(pattern, "(?s:.*)") + `\s*$`
}
