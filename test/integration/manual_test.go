package integration_test

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// namesIn returns what a pattern's last group matches, in the manual and in the files that ship with it.
func namesIn(t *testing.T, pattern string) []string {
	names := sets.New[string]()
	for _, pages := range []string{"README.md", "docs/*.md", "config/monitoring/*"} {
		files, err := filepath.Glob(harness.Root(pages))
		require.NoError(t, err)
		for _, file := range files {
			for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(readFile(t, file), -1) {
				names.Insert(match[len(match)-1])
			}
		}
	}
	require.NotEmpty(t, names, pattern)
	return sets.List(names)
}

// helpOf returns the help of a command, and of every command below it.
func helpOf(t *testing.T, program string, words ...string) string {
	help := harness.Run(t, exec.Command(program, append(words, "--help")...)).Stdout
	_, listed, _ := strings.Cut(help, "Commands:\n")
	listed, _, _ = strings.Cut(listed, "\n\n")
	for line := range strings.Lines(listed) {
		if name := strings.Fields(line)[0]; name != "help" && name != "completion" {
			help += "\n" + strings.Join(append(words, name), " ") + "\n" + helpOf(t, program, append(slices.Clone(words), name)...)
		}
	}
	return help
}

func TestTheNamesInTheManualExist(t *testing.T) {
	t.Parallel()
	server, plugin := helpOf(t, harness.Binary(t, "cmd/apiserver")), helpOf(t, harness.Binary(t, "cmd/kubectl-project"))
	ofOtherPrograms := []string{"--applyset", "--cascade", "--post-renderer", "--prune-allowlist", "--subresource", "--bump-revision", "--mark-compacted", "--quota-backend-bytes"}
	for _, flag := range slices.Concat(namesIn(t, "`(--[a-z0-9-]+)[`= ]"), namesIn(t, `(?:apiserver|kubectl project) [^|#\x60\n]* (--[a-z0-9-]+)`)) {
		assert.True(t, slices.Contains(ofOtherPrograms, flag) || regexp.MustCompile(flag+`\s`).MatchString(server+plugin), flag)
	}
	for _, command := range namesIn(t, "(?:`|\\$ |bin/)apiserver ([a-z][a-z-]+)") {
		assert.Contains(t, strings.Split(server, "\n"), command)
	}
	for _, command := range namesIn(t, `kubectl project ([a-z][a-z-]+)`) {
		assert.Contains(t, strings.Split(plugin, "\n"), command)
	}
	for _, gate := range namesIn(t, `\b([A-Z][a-z]\w+)=true`) {
		assert.Contains(t, server, gate+"=true|false")
	}
}

func TestTheREADMEsExamplePrintsWhatItShows(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--demo", harness.FilterOn)
	operator := newShell(t, s.Kubeconfig())
	_, example, _ := strings.Cut(readFile(t, harness.Root("README.md")), "```console\n")
	example, _, _ = strings.Cut(example, "```")
	steps := strings.Split(example, "$ kubectl ")[1:]
	require.NotEmpty(t, steps)
	for _, step := range steps {
		line, shown, _ := strings.Cut(step, "\n")
		line, _, _ = strings.Cut(line, "#")
		line, _, isCounted := strings.Cut(line, "| wc -l")
		printed := operator.run(line)
		if isCounted {
			printed = strconv.Itoa(strings.Count(printed, "\n"))
		}
		assert.Equal(t, strings.TrimSpace(shown), strings.TrimSpace(printed), line)
	}
}
