package archive

import (
	"archive/zip"
	"bytes"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/kube/documents"
	"github.com/tenantplane/tenantplane/internal/transfer"
)

func TestEveryValueComesBack(t *testing.T) {
	pieces := []string{
		"", " ", "\n", "\t", "\r", "\r\n", "a", "<<", "---", "...", "\n---\n", "#", ":", ": ", "- ", "'", `"`, `\`, "&", "*", "!", "|", ">", "%", "~", "=", "yes", "No", "null", "y",
		"1", "0x1F", "1e3", "1_000", "012", "1:30", ".inf", "2026-12-26", "é", "\u0085", "\u00a0", "\u2028", "\ufeff", "\x00", "\x1b", "\x7f", "😀", strings.Repeat("word ", 60),
	}
	random := rand.New(rand.NewPCG(2026, 16))
	text := func() (made string) {
		for range random.IntN(5) {
			made += pieces[random.IntN(len(pieces))]
		}
		return made
	}
	for range 5000 {
		object := map[string]any{
			text(): text(), "list": []any{text(), []any{text()}, map[string]any{text(): map[string]any{text(): text()}}},
			"others": []any{nil, true, int64(math.MinInt64), int64(math.MaxInt64), 0.1, 1e-9, 1.5e300, []any{}, map[string]any{}}, "z": text(),
		}
		encoded, err := encode(object)
		require.NoError(t, err)
		all, err := documents.DecodeEdited(encoded)
		require.NoError(t, err, "%s", encoded)
		require.Len(t, all, 1)
		var decoded map[string]any
		require.NoError(t, utiljson.Unmarshal(all[0], &decoded))
		require.Equal(t, object, decoded, "%s", encoded)
	}
}

func read(file string) (*transfer.Snapshot, error) {
	opened, err := Open(file)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	return opened.Read("", nil)
}

func TestEachNameGetsAFileThatAnySystemCanUnpack(t *testing.T) {
	long := strings.Repeat(":", 250)
	seen := sets.New[string]()
	for _, name := range []string{"app", "App", "%41pp", "system:app", ".app", `..\app`, "é", long + "a", long + "b"} {
		file := fileName(name)
		assert.Regexp(t, `^[a-z0-9%][\w%.-]{0,240}$`, file)
		seen.Insert(strings.ToLower(file))
	}
	assert.Len(t, seen, 9)
}

// packInEachOrder returns an archive of the files in the order of their names, and one in the reverse.
func packInEachOrder(t *testing.T, files map[string]string) []string {
	names := slices.Sorted(maps.Keys(files))
	forward := pack(t, names, files)
	slices.Reverse(names)
	return []string{forward, pack(t, names, files)}
}

func pack(t *testing.T, names []string, files map[string]string) string {
	var packed bytes.Buffer
	writer := zip.NewWriter(&packed)
	for _, name := range names {
		content := files[name]
		entry, err := writer.Create(name)
		require.NoError(t, err)
		if content != "" {
			_, err = io.WriteString(entry, content)
			require.NoError(t, err)
		}
	}
	require.NoError(t, writer.Close())
	file := filepath.Join(t.TempDir(), "archive.zip")
	require.NoError(t, os.WriteFile(file, packed.Bytes(), 0o600))
	return file
}

func TestWhatPeoplePack(t *testing.T) {
	const header = "format: 1\nproject: web\n"
	object := func(name string) string {
		return "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: " + name + "\n  namespace: default\n"
	}
	asJSON := func(name, text string) string {
		return `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "` + name + `"}, "data": {"k": "` + text + `"}}` + "\n"
	}
	const listsTwo = header + "kinds: [{resource: configmaps, version: v1, kind: ConfigMap, objects: 2}]"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(object("a") + "---\n" + object("b"))
	require.NoError(t, err)
	for name, test := range map[string]struct {
		files         map[string]string
		objects       int
		refusal, note string
	}{
		"a folder, packed on a Mac": {objects: 1, files: map[string]string{
			"web/": "", "web/manifest.yaml": header, "web/objects/a.yaml": object("a"), "web/.DS_Store": "x", "__MACOSX/web/._a.yaml": "\x00", "web/objects/a.yaml~": object("a"),
		}},
		"packed on Windows": {objects: 3, files: map[string]string{
			`web\manifest.yaml`: "\ufeff" + header, `web\objects\c.YML`: "\ufeff" + strings.ReplaceAll(object("c"), "\n", "\r\n"), `web\objects\wide.yaml`: wide,
		}},
		"an object called manifest": {objects: 1, files: map[string]string{"objects/manifest.yaml": object("manifest"), "./manifest.yaml": header}},
		"a list, and an empty file": {objects: 1, files: map[string]string{
			"manifest.yaml": header, "empty.yaml": "# gone\n---\n", "list.json": `{"apiVersion":"v1","kind":"List","items":[{"apiVersion":"v1","kind":"Secret","metadata":{"name":"a"}}]}`,
		}},
		"JSON, as jq writes it":                   {objects: 3, files: map[string]string{"manifest.yaml": header, "all.json": asJSON("a", "") + asJSON("b", "") + asJSON("c", "")}},
		"an emoji, as Python writes it":           {objects: 1, files: map[string]string{"manifest.yaml": header, "a.json": asJSON("a", `\ud83d\ude00`)}},
		"a file that a failed command left empty": {objects: 1, note: `"b.yaml" holds no object`, files: map[string]string{"manifest.yaml": header, "a.yaml": object("a"), "b.yaml": ""}},
		"a date that an editor has respelt":       {objects: 1, files: map[string]string{"manifest.yaml": header + "exportedAt: 2026-12-31 07:59:47Z\n", "a.yaml": object("a")}},
		"saved by Notepad":                        {objects: 2, files: map[string]string{"manifest.yaml.txt": header, "a.yaml": object("a"), "b.yaml.txt": object("b")}},
		"no extension":                            {objects: 1, note: `"b" is not read`, files: map[string]string{"manifest.yaml": header, "a.yaml": object("a"), "b": object("b")}},
		"a deleted file":                          {objects: 1, note: "only 1 of the 2 configmaps", files: map[string]string{"manifest.yaml": listsTwo, "a.yaml": object("a")}},
		"packed without its folders":              {refusal: "zip -r", files: map[string]string{"manifest.yaml": listsTwo, "objects/": ""}},
		"an organization without its folders":     {refusal: "lacks the folder projects/web", files: map[string]string{"manifest.yaml": "format: 2\norganization: acme\nprojects: [web]"}},
		"two objects with no separator":           {refusal: "put a line of ---", files: map[string]string{"manifest.yaml": header, "a.yaml": object("a") + object("b")}},
		"a repeated key in JSON":                  {refusal: "duplicate field", files: map[string]string{"manifest.yaml": header, "a.json": asJSON("a", `", "k": "`)}},
		"two projects":                            {refusal: "could be its manifest", files: map[string]string{"a/manifest.yaml": header, "b/manifest.yaml": header}},
		"no manifest":                             {refusal: "no manifest.yaml", files: map[string]string{"a.yaml": object("a")}},
		"a newer format":                          {refusal: "use a newer one", files: map[string]string{"manifest.yaml": "format: 3\nkinds: 7"}},
		"an oversized file":                       {refusal: "a.yaml is too large", files: map[string]string{"manifest.yaml": header, "a.yaml": strings.Repeat(" ", maxFileBytes+1)}},
		"a copied file":                           {refusal: `"default/a" is there twice`, files: map[string]string{"manifest.yaml": header, "a.yaml": object("a"), "a copy.yaml": object("a")}},
		"a number for a text":                     {refusal: "needs quotes", files: map[string]string{"manifest.yaml": header, "a.yaml": object("a") + "data: {port: 80}"}},
		"a misspelt field":                        {refusal: `unknown field "dtaa"`, files: map[string]string{"manifest.yaml": header, "a.yaml": object("a") + "dtaa: {}"}},
		"a repeated key":                          {refusal: "a.yaml", files: map[string]string{"manifest.yaml": header, "a.yaml": object("a") + "kind: Secret"}},
		"a name with a path":                      {refusal: "may not contain", files: map[string]string{"manifest.yaml": header, "a.yaml": object("../x")}},
		"a version with one":                      {refusal: "is no apiVersion", files: map[string]string{"manifest.yaml": header, "a.yaml": "{apiVersion: a.b/.., kind: X, metadata: {name: a}}"}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, file := range packInEachOrder(t, test.files) {
				snapshot, err := read(file)
				if test.refusal != "" {
					require.ErrorContains(t, err, test.refusal)
					continue
				}
				require.NoError(t, err)
				assert.Equal(t, "web", snapshot.Project)
				assert.Equal(t, test.objects, snapshot.Len())
				assert.Contains(t, strings.Join(snapshot.Notes, ""), test.note)
				require.NoError(t, snapshot.Close())
			}
		})
	}

	file := packInEachOrder(t, map[string]string{"manifest.yaml": header})[0]
	require.NoError(t, os.Truncate(file, 60))
	_, err = read(file)
	assert.ErrorContains(t, err, "cut short")
}
