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

// layers lists the packages from the bottom up, one layer to a line. A name also stands for the packages below it
// that are not listed themselves. A package may import only what comes before it.
var layers = strings.Fields(`
	config featuregates pkg/scope pkg/apis pkg/allprojects
	internal/kube/printable internal/resources/kinds internal/kube internal/metrics internal/request/budget internal/discoverypolicy/policyfile pkg/discovery
	internal/datadir internal/storage/etcdclient internal/datadir/embeddedetcd internal/datadir/credentials
	internal/resources/catalog internal/tenants internal/transfer internal/storage internal/projectapis internal/discoverypolicy internal/backends
	internal/auth internal/customers internal/customers/heldnames internal/admission internal/request internal/projectapis/router pkg/server/filters internal/controllers
	internal/cli internal/server pkg/server pkg/backend cmd test
`)

func positionOf(t *testing.T, pkg string) int {
	for prefix := pkg; prefix != "."; prefix = path.Dir(prefix) {
		if position := slices.Index(layers, prefix); position >= 0 {
			return position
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

func TestModuleCanBeInstalled(t *testing.T) {
	goMod, err := os.ReadFile(harness.Root("go.mod"))
	require.NoError(t, err)
	assert.NotRegexp(t, `(?m)^(replace|exclude)`, string(goMod), "go install refuses these")
}
