package policyfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRead(t *testing.T) {
	t.Chdir(t.TempDir())
	write := func(path, content string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
	for _, path := range []string{"d/a.yaml", "d/b.YML", "d/c.json", "d/d.yaml.txt", "d/README.md", "d/notes.txt", "d/.#a.yaml", "d/kustomization.yaml", "d/below.yaml/e.yaml"} {
		write(path, path)
	}
	write("large.yaml", strings.Repeat("#", maxFileBytes+1))

	assert.Regexp(t, `^"d/below.yaml" is not read.*\n"d/notes.txt" is not read.*$`, strings.Join(PassedOver([]string{"d", "large.yaml"}), "\n"))

	for name, test := range map[string]struct {
		paths, want []string
		refusal     string
	}{
		"a directory gives only its own manifests": {paths: []string{"d"}, want: []string{"d/a.yaml", "d/b.YML", "d/c.json", "d/d.yaml.txt"}},
		"a named file needs no extension":          {paths: []string{"d/notes.txt"}, want: []string{"d/notes.txt"}},
		"a file that is named twice is read once":  {paths: []string{"./d/c.json", "d"}, want: []string{"d/c.json", "d/a.yaml", "d/b.YML", "d/d.yaml.txt"}},
		"a missing file":                           {paths: []string{"d", "missing.yaml"}, refusal: "missing.yaml"},
		"a file over the limit":                    {paths: []string{"large.yaml"}, refusal: "larger than the limit"},
	} {
		t.Run(name, func(t *testing.T) {
			files, err := Read(test.paths)
			if test.refusal != "" {
				require.ErrorContains(t, err, test.refusal)
				return
			}
			require.NoError(t, err)
			var want []File
			for _, path := range test.want {
				want = append(want, File{Path: path, Content: []byte(path)})
			}
			assert.Equal(t, want, files)
		})
	}
}
