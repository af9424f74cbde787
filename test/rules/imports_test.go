// Package rules_test makes tests of the repository's own rules.
package rules_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const module = "github.com/tenantplane/tenantplane/"

// layers go from the bottom up. A package may import only its own layer and those before it.
// A name also stands for the packages below it that are not listed themselves.
var layers = []struct{ job, packages string }{
	{job: "names and formats", packages: "config featuregates pkg kube metrics resources/kinds storage/keys discoverypolicy/policyfile providers/flatname"},
	{job: "what a request is about", packages: "tenants resources request"},
	{job: "stored data", packages: "datadir storage"},
	{job: "what users ask for", packages: "auth customers discoverypolicy backends transfer"},
	{job: "steps and loops", packages: "serving admission controllers pkg/server/filters"},
	{job: "features that nothing else asks about", packages: "projectapis providers history"},
	{job: "wiring", packages: "server cli pkg/server pkg/backend cmd test"},
}

func positionOf(t *testing.T, pkg string) int {
	for prefix := strings.TrimPrefix(pkg, "internal/"); prefix != "."; prefix = path.Dir(prefix) {
		for position, layer := range layers {
			if slices.Contains(strings.Fields(layer.packages), prefix) {
				return position
			}
		}
	}
	require.Failf(t, "a package is in no layer", "add %s to layers", pkg)
	return 0
}

func TestImportsPointDown(t *testing.T) {
	command := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	command.Dir = harness.Root()
	listed := harness.Run(t, command)
	require.Zero(t, listed.Code, listed.Stderr)

	for line := range strings.Lines(listed.Stdout) {
		words := strings.Fields(line)
		pkg := strings.TrimPrefix(words[0], module)
		assert.NotContains(t, words[1:], "unsafe", pkg)
		for _, imported := range words[1:] {
			imported, own := strings.CutPrefix(imported, module)
			if !own {
				continue
			}
			if strings.HasPrefix(pkg, "examples/") {
				assert.NotContains(t, imported, "internal", "%s must use only what others can import", pkg)
				continue
			}
			assert.LessOrEqual(t, positionOf(t, imported), positionOf(t, pkg), "%s imports %s", pkg, imported)
		}
	}
}

func TestFewFilesKnowOfProjectsOwnAPIs(t *testing.T) {
	mention := regexp.MustCompile(`[oO]wnAPIs|projectapis|OwnKinds|OwnPrefix|IsDefinition|(resources\.|Origin == )Project\b|\bat\.IsOwn`)
	var knowing []string
	err := fs.WalkDir(os.DirFS(harness.Root()), "internal", func(file string, _ fs.DirEntry, err error) error {
		if file == "internal/projectapis" || file == "internal/server" {
			return fs.SkipDir
		}
		if strings.HasSuffix(file, ".go") && !strings.HasSuffix(file, "_test.go") {
			source, err := os.ReadFile(harness.Root(file))
			require.NoError(t, err)
			if mention.Match(source) {
				knowing = append(knowing, file)
			}
		}
		return err
	})
	require.NoError(t, err)
	assert.Contains(t, knowing, "internal/resources/set.go")
	assert.LessOrEqual(t, len(knowing), 10, "ask a resources.Set instead: %v", knowing)
}

func TestModuleCanBeInstalled(t *testing.T) {
	goMod, err := os.ReadFile(harness.Root("go.mod"))
	require.NoError(t, err)
	assert.NotRegexp(t, `(?m)^(replace|exclude)`, string(goMod), "go install refuses these")
}
