// Package rules_test makes tests of the repository's own rules.
package rules_test

import (
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const module = "github.com/tenantplane/tenantplane/"

// layers lists packages from the bottom up. A package may import only from lower layers, and its own subpackages.
var layers = [][]string{
	{"config", "featuregates", "pkg/scope"},
	{"pkg/apis", "pkg/allprojects"},
	{"internal/kinds", "internal/apipath", "internal/inprocess", "internal/status", "internal/metrics", "internal/version",
		"internal/datadir", "internal/openapidoc", "internal/policyfile"},
	{"internal/clients", "internal/pki", "pkg/discovery"},
	{"internal/tenants", "internal/catalog", "internal/etcd", "internal/backends"},
	{"internal/usage", "internal/policyset", "internal/readcache"},
	{"internal/storage", "internal/auth", "internal/livepolicy"},
	{"internal/admission", "internal/guard", "internal/fairness", "internal/controllers", "pkg/server/filters", "internal/cli"},
	{"internal/bootstrap", "internal/cli/datacmd", "internal/cli/policycmd", "internal/cli/projectcmd"},
	{"pkg/server"},
	{"cmd", "test"},
}

func layerOf(t *testing.T, pkg string) (layer int, entry string) {
	for prefix := pkg; prefix != "."; prefix = path.Dir(prefix) {
		if layer := slices.IndexFunc(layers, func(entries []string) bool { return slices.Contains(entries, prefix) }); layer >= 0 {
			return layer, prefix
		}
	}
	require.Failf(t, "a package is in no layer", "add %s to layers", pkg)
	return 0, ""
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
			from, fromEntry := layerOf(t, pkg)
			to, toEntry := layerOf(t, imported)
			assert.True(t, to < from || fromEntry == toEntry, "%s imports %s", pkg, imported)
		}
	}
}

func TestModuleCanBeInstalled(t *testing.T) {
	goMod, err := os.ReadFile(harness.Root("go.mod"))
	require.NoError(t, err)
	assert.NotRegexp(t, `(?m)^(replace|exclude)`, string(goMod), "go install refuses these")
}
