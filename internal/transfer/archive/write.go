// Package archive reads and writes an exported project or organization as a zip of YAML files. docs/transfer.md describes the format.
package archive

import (
	"archive/zip"
	"cmp"
	"compress/flate"
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/transfer"
)

const (
	// Format is the newest that this code reads, and the one that it writes.
	Format = 2

	manifestFile = "manifest.yaml"
	// projectsFolder, in an organization's archive, has a folder for each project that is laid out as a project's archive is.
	projectsFolder = "projects"
	// noNamespace is the folder of the objects that have none. No namespace can have this name.
	noNamespace = "_cluster"

	// An archive is refused past these, which count what it unpacks to.
	maxFileBytes  = 32 << 20
	maxTotalBytes = 8 << 30
	maxFiles      = 2_000_000

	// maxFileName leaves room, in the 255 bytes that file systems allow, for a hash and an extension.
	maxFileName = 200
)

type manifest struct {
	Format            int `json:"format"`
	transfer.Manifest `json:",inline"`
}

// Export sends one tenant's objects to a sink.
type Export func(transfer.Sink) (transfer.Manifest, error)

// Write makes a private file from a project's export. On failure it leaves none.
func Write(file string, export Export) (transfer.Manifest, error) {
	written, err := WriteOrganization(file, export, nil)
	return written[0], err
}

// WriteOrganization is Write with an export of each project too, by name. It returns the organization's manifest, and then the projects'.
func WriteOrganization(file string, export Export, projects map[string]Export) ([]transfer.Manifest, error) {
	names := slices.Sorted(maps.Keys(projects))
	written := make([]transfer.Manifest, 1+len(names))
	if _, err := os.Lstat(file); err == nil {
		return written, fmt.Errorf("%s exists already", file)
	}
	return written, datadir.WriteWhole(file, func(out io.Writer) (err error) {
		w := &writer{zip: zip.NewWriter(out), now: time.Now()}
		deflater, _ := flate.NewWriter(nil, flate.BestSpeed) // It fails only for a level that does not exist.
		w.zip.RegisterCompressor(zip.Deflate, func(entry io.Writer) (io.WriteCloser, error) {
			deflater.Reset(entry)
			return deflater, nil
		})
		written[0], err = w.addTenant("", export, names)
		for i := 0; i < len(names) && err == nil; i++ {
			written[1+i], err = w.addTenant(path.Join(projectsFolder, fileName(names[i])), projects[names[i]], nil)
		}
		if err != nil {
			return err
		}
		return w.zip.Close()
	})
}

type writer struct {
	zip    *zip.Writer
	now    time.Time
	total  int64
	files  pipeline
	folder string
}

func (w *writer) addTenant(folder string, export Export, projects []string) (transfer.Manifest, error) {
	w.folder = folder
	m, err := export(w)
	if err != nil {
		return m, err
	}
	m.Projects = projects
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&manifest{Format: Format, Manifest: m})
	if err != nil {
		return m, err
	}
	return m, cmp.Or(w.addSoon(manifestFile, fields), w.files.finishAllBut(0))
}

func (w *writer) Add(kind transfer.Kind, object *unstructured.Unstructured) error {
	return w.addSoon(path.Join("objects", fileName(kind.Resource), fileName(cmp.Or(object.GetNamespace(), noNamespace)), fileName(object.GetName())+".yaml"), object.Object)
}

func (w *writer) addSoon(name string, fields map[string]any) error {
	name = path.Join(w.folder, name)
	return w.files.add(func() func() error {
		encoded, err := encode(fields)
		return func() error {
			if err != nil {
				return err
			}
			return w.add(name, encoded)
		}
	})
}

func (w *writer) add(name string, content []byte) error {
	w.total += int64(len(content))
	if len(content) > maxFileBytes || w.total > maxTotalBytes {
		return fmt.Errorf("with %s, the archive would be too large to import: exclude that kind", name)
	}
	header := &zip.FileHeader{Name: name, Method: zip.Deflate, Modified: w.now, Comment: markOf(crc32.ChecksumIEEE(content))}
	header.SetMode(0o600)
	entry, err := w.zip.CreateHeader(header)
	if err == nil {
		_, err = entry.Write(content)
	}
	return err
}

// markOf is the comment on a file that nobody has edited, which so needs no second reading for mistakes.
func markOf(checksum uint32) string { return fmt.Sprintf("%08x", checksum) }

// A capital is escaped too, since two names may differ only in case, and a dot at the start would hide the file.
var unsafeInAFileName = regexp.MustCompile(`^\.|[^a-z0-9._-]`)

// fileName gives each name a different file, which any system can unpack.
func fileName(name string) string {
	escaped := unsafeInAFileName.ReplaceAllStringFunc(name, func(letter string) string { return fmt.Sprintf("%%%X", letter) })
	if len(escaped) > maxFileName {
		hash := sha256.Sum256([]byte(name))
		return fmt.Sprintf("%s-%x", escaped[:maxFileName], hash[:8])
	}
	return escaped
}
