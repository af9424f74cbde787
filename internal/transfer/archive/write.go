// Package archive reads and writes an exported project as a zip of YAML files. docs/transfer.md describes the format.
package archive

import (
	"archive/zip"
	"cmp"
	"compress/flate"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"regexp"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/transfer"
)

const (
	// Format is the newest that this code reads, and the one that it writes.
	Format = 1

	manifestFile = "manifest.yaml"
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
	Format int `json:"format"`
	transfer.Manifest
}

// Write makes a private file from what export sends to the sink. On failure it leaves none.
func Write(file string, export func(transfer.Sink) (transfer.Manifest, error)) (written transfer.Manifest, _ error) {
	if _, err := os.Lstat(file); err == nil {
		return written, fmt.Errorf("%s exists already", file)
	}
	err := datadir.WriteWhole(file, func(out io.Writer) (err error) {
		w := &writer{zip: zip.NewWriter(out), now: time.Now()}
		deflater, _ := flate.NewWriter(nil, flate.BestSpeed) // It fails only for a level that does not exist.
		w.zip.RegisterCompressor(zip.Deflate, func(entry io.Writer) (io.WriteCloser, error) {
			deflater.Reset(entry)
			return deflater, nil
		})
		written, err = export(w)
		if err != nil {
			return err
		}
		if err := w.files.finishAllBut(0); err != nil {
			return err
		}
		encoded, err := yaml.Marshal(manifest{Format: Format, Manifest: written})
		if err != nil {
			return err
		}
		return errors.Join(w.add(manifestFile, encoded), w.zip.Close())
	})
	return written, err
}

type writer struct {
	zip   *zip.Writer
	now   time.Time
	total int64
	files pipeline
}

func (w *writer) Add(kind transfer.Kind, object *unstructured.Unstructured) error {
	name := path.Join("objects", fileName(kind.Resource), fileName(cmp.Or(object.GetNamespace(), noNamespace)), fileName(object.GetName())+".yaml")
	return w.files.add(func() func() error {
		encoded, err := encode(object.Object)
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
	header := &zip.FileHeader{Name: name, Method: zip.Deflate, Modified: w.now}
	header.SetMode(0o600)
	entry, err := w.zip.CreateHeader(header)
	if err == nil {
		_, err = entry.Write(content)
	}
	return err
}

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
