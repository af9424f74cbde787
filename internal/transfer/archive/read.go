package archive

import (
	"archive/zip"
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/internal/transfer"
)

// Read checks a whole archive, and returns its objects. It goes by what each file says, and not by its name or its folder.
func Read(file string, progress transfer.Progress) (*transfer.Snapshot, error) {
	reader, err := zip.OpenReader(file)
	if errors.Is(err, zip.ErrFormat) {
		return nil, fmt.Errorf("%s is cut short, or is no zip file", file)
	}
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	snapshot, err := transfer.NewSnapshot()
	if err != nil {
		return nil, err
	}
	if err := readInto(snapshot, reader.File, progress); err != nil {
		return nil, errors.Join(fmt.Errorf("archive %s: %w", file, err), snapshot.Close())
	}
	return snapshot, nil
}

func readInto(snapshot *transfer.Snapshot, all []*zip.File, progress transfer.Progress) error {
	if err := checkSize(all); err != nil {
		return err
	}
	files := slices.DeleteFunc(slices.Clone(all), func(f *zip.File) bool { return !holdsYAML(f) })
	// Somebody may have packed the folder, and not its contents. An object may be called manifest too, but it lies deeper.
	slices.SortFunc(files, func(a, b *zip.File) int {
		return cmp.Or(cmp.Compare(len(pathOf(a)), len(pathOf(b))), cmp.Compare(a.Name, b.Name))
	})
	at := slices.IndexFunc(files, isCalledManifest)
	if at < 0 {
		return fmt.Errorf("it has no %s, so it is no exported project; for a backup, run `apiserver export` first", manifestFile)
	}
	for _, other := range files[at+1:] {
		if isCalledManifest(other) && len(pathOf(other)) == len(pathOf(files[at])) {
			return fmt.Errorf("either of %s and %s could be its manifest: pack one project at a time", files[at].Name, other.Name)
		}
	}
	if err := readManifest(files[at], &snapshot.Manifest); err != nil {
		return fmt.Errorf("%s: %w", files[at].Name, err)
	}
	files = slices.Delete(files, at, at+1)

	step, end := progress.Start("Reading the archive", len(files))
	defer end()
	var problems transfer.Report
	var reading pipeline
	for _, f := range files {
		step()
		_ = reading.add(func() func() error { // Every error goes to problems.
			objects, err := objectsIn(f)
			return func() error {
				for _, object := range objects {
					err = cmp.Or(err, snapshot.Add(snapshot.KindOf(object.GroupVersionKind()), object))
				}
				if err != nil {
					problems.Add("%s: %v", f.Name, err)
				}
				return nil
			}
		})
	}
	return cmp.Or(reading.finishAllBut(0), problems.AsError("these files cannot be read"))
}

// checkSize trusts the zip's own figures, because its reader fails a file that turns out longer.
func checkSize(files []*zip.File) error {
	if len(files) > maxFiles {
		return fmt.Errorf("it has %d files, and the limit is %d", len(files), maxFiles)
	}
	var total uint64
	for _, f := range files {
		if f.UncompressedSize64 > maxFileBytes {
			return fmt.Errorf("%s is too large: it unpacks to %d bytes, and the limit is %d MiB", f.Name, f.UncompressedSize64, maxFileBytes>>20)
		}
		total += f.UncompressedSize64
	}
	if total > maxTotalBytes {
		return fmt.Errorf("it is too large: it unpacks to %d bytes, and the limit is %d GiB", total, maxTotalBytes>>30)
	}
	return nil
}

// pathOf splits at backslashes too, which some of Windows' tools write. It leaves out the "./" that others put first.
func pathOf(f *zip.File) []string {
	return strings.Split(strings.TrimPrefix(path.Clean(strings.ReplaceAll(f.Name, `\`, "/")), "/"), "/")
}

func isCalledManifest(f *zip.File) bool {
	return path.Base(path.Join(pathOf(f)...)) == manifestFile
}

// holdsYAML leaves out folders, and what editors, git and macOS add to them.
func holdsYAML(f *zip.File) bool {
	isHidden := func(name string) bool {
		return name == "__MACOSX" || strings.HasPrefix(name, ".") && name != ".."
	}
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(f.Name))) && !slices.ContainsFunc(pathOf(f), isHidden)
}

func eachDocument(f *zip.File, visit func([]byte) error) error {
	content, err := f.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	for document, err := range documentsOf(content) {
		if err == nil {
			err = visit(document)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func readManifest(f *zip.File, into *transfer.Manifest) error {
	var m manifest
	err := eachDocument(f, func(document []byte) error { return yaml.Unmarshal(document, &m) })
	switch {
	case m.Format > Format:
		return fmt.Errorf("it is in format %d, and this program reads up to %d: use a newer one", m.Format, Format)
	case err != nil:
		return err
	case m.Format < 1:
		return fmt.Errorf("it must say `format: %d`", Format)
	}
	*into = m.Manifest
	return nil
}

func objectsIn(f *zip.File) (objects []*unstructured.Unstructured, _ error) {
	err := eachDocument(f, func(document []byte) error {
		object := &unstructured.Unstructured{}
		if err := utiljson.Unmarshal(document, &object.Object); err != nil || object.GetAPIVersion() == "" || object.GetKind() == "" {
			return errors.New("it is no object with an apiVersion and a kind")
		}
		// This is what `kubectl get -o yaml` writes for several.
		if object.GetKind() == "List" && object.IsList() {
			return object.EachListItem(func(item runtime.Object) error {
				objects = append(objects, item.(*unstructured.Unstructured))
				return nil
			})
		}
		objects = append(objects, object)
		return nil
	})
	return objects, err
}
