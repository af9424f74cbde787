// Package promises_test checks that what each release offered is still there.
//
// A release has a folder in testdata, of sorted lists with one name on a line. Adding a name to
// the programs needs no change here. hack/go-api.sh checks the Go names in the same folders.
package promises_test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
)

var recordIn = flag.String("record", "", "Write this code's lists to a new release's folder, and check nothing.")

func recording() bool { return *recordIn != "" }

func record(t *testing.T, list string, names sets.Set[string]) {
	t.Helper()
	require.NotEmpty(t, names, list)
	path := filepath.Join(*recordIn, list)
	require.NoFileExists(t, path, "a release is recorded only once")
	require.NoError(t, os.MkdirAll(*recordIn, 0o755))
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(sets.List(names), "\n")+"\n"), 0o644))
}

// readList skips blank lines and comments.
func readList(t *testing.T, path string) sets.Set[string] {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	names := sets.New[string]()
	for line := range strings.Lines(string(content)) {
		line = strings.TrimSpace(line)
		if line != "" && !strings.HasPrefix(line, "#") {
			names.Insert(line)
		}
	}
	require.NotEmpty(t, names, path)
	return names
}

// promised returns the names that any release has in a list.
func promised(t *testing.T, list string) sets.Set[string] {
	t.Helper()
	releases, err := filepath.Glob("testdata/release-*")
	require.NoError(t, err)
	require.NotEmpty(t, releases)
	names := sets.New[string]()
	for _, release := range releases {
		names = names.Union(readList(t, filepath.Join(release, list)))
	}
	return names
}

func assertNoneGone(t assert.TestingT, list string, promised, offered sets.Set[string]) {
	if gone := sets.List(promised.Difference(offered)); len(gone) > 0 {
		assert.Fail(t, "A release offered these, and they are gone (testdata/release-*/"+list+"):\n"+strings.Join(gone, "\n"))
	}
}

func checkOrRecord(t *testing.T, list string, offered sets.Set[string]) {
	t.Helper()
	if recording() {
		record(t, list, offered)
		return
	}
	assertNoneGone(t, list, promised(t, list), offered)
}
