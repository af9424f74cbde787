package archive

import (
	"archive/zip"
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	strictjson "sigs.k8s.io/json"

	"github.com/tenantplane/tenantplane/internal/kube/documents"
	"github.com/tenantplane/tenantplane/internal/transfer"
)

// Archive is a project's, or an organization's with all its projects.
type Archive struct {
	transfer.Manifest
	name   string
	reader *zip.ReadCloser
	// files are by project. The archive's own tenant has the empty name.
	files map[string][]*zip.File
	// passedOver are the files that may have been meant as objects, but whose names do not say so.
	passedOver []string
}

// Open reads the manifest. The caller closes the archive.
func Open(file string) (*Archive, error) {
	reader, err := zip.OpenReader(file)
	if errors.Is(err, zip.ErrFormat) {
		return nil, fmt.Errorf("%s is cut short, or is no zip file", file)
	}
	if err != nil {
		return nil, err
	}
	a := &Archive{name: file, reader: reader, files: map[string][]*zip.File{}}
	if err := a.sortFiles(); err != nil {
		return nil, errors.Join(fmt.Errorf("archive %s: %w", file, err), reader.Close())
	}
	return a, nil
}

// Close leaves the snapshots that have been read as they are.
func (a *Archive) Close() error { return a.reader.Close() }

func (a *Archive) sortFiles() error {
	if err := checkSize(a.reader.File); err != nil {
		return err
	}
	var files []*zip.File
	for _, f := range a.reader.File {
		switch {
		case f.FileInfo().IsDir() || strings.HasSuffix(f.Name, `\`) || slices.ContainsFunc(pathOf(f), isHidden):
		case documents.HasExtension(f.Name):
			files = append(files, f)
		default:
			a.passedOver = append(a.passedOver, f.Name)
		}
	}
	top, _, err := readManifest(files, &a.Manifest)
	if err != nil {
		return err
	}
	for _, f := range files {
		project, below := "", pathOf(f)[min(len(pathOf(top))-1, len(pathOf(f))):]
		if len(a.Projects) > 0 && len(below) > 2 && below[0] == projectsFolder {
			project = below[1]
			if !slices.Contains(a.Projects, project) {
				return fmt.Errorf("%s is in a project that %s does not list", f.Name, top.Name)
			}
		}
		a.files[project] = append(a.files[project], f)
	}
	for _, project := range a.Projects {
		if len(a.files[project]) == 0 {
			return fmt.Errorf("it lacks the folder %s/%s: pack it with its folders, or take that project out of %s", projectsFolder, project, top.Name)
		}
	}
	return nil
}

// Read checks and returns the objects of one of an organization's projects or, given no name, those of the archive's own tenant.
// It goes by what each file says, and not by its name.
func (a *Archive) Read(project string, progress transfer.Progress) (*transfer.Snapshot, error) {
	snapshot, err := transfer.NewSnapshot()
	if err != nil {
		return nil, err
	}
	if err := readInto(snapshot, a.files[project], progress); err != nil {
		return nil, errors.Join(fmt.Errorf("archive %s: %w", a.name, err), snapshot.Close())
	}
	snapshot.Notes = append(snapshot.Notes, snapshot.Lacks()...)
	for _, name := range a.passedOver {
		snapshot.Notes = append(snapshot.Notes, fmt.Sprintf("%q is not read, because its name does not end in .yaml, .yml or .json", name))
	}
	return snapshot, nil
}

func readInto(snapshot *transfer.Snapshot, all []*zip.File, progress transfer.Progress) error {
	_, files, err := readManifest(all, &snapshot.Manifest)
	if err != nil {
		return err
	}
	if len(files) == 0 && (snapshot.Project != "" || snapshot.Count() > 0) {
		return errors.New("it has a manifest and no objects: pack it with everything in its folders, as `zip -r` does")
	}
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
				} else if len(objects) == 0 {
					snapshot.Notes = append(snapshot.Notes, fmt.Sprintf("%q holds no object", f.Name))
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
	return documents.PlainName(path.Base(path.Join(pathOf(f)...))) == manifestFile
}

// isHidden is true of what editors, git, macOS and Windows add to a folder.
func isHidden(name string) bool {
	return name == "__MACOSX" || name == "Thumbs.db" || name == "desktop.ini" || strings.HasPrefix(name, ".") && name != ".."
}

// documentsIn returns what each document of a file holds.
func documentsIn(f *zip.File) (all []map[string]any, _ error) {
	content, err := f.Open()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	text, err := documents.Text(content)
	if err != nil {
		return nil, err
	}
	decode := documents.DecodeEdited
	if f.Comment == markOf(f.CRC32) {
		decode = documents.Decode
	}
	encoded, err := decode(text)
	for _, document := range encoded {
		var fields map[string]any
		repeated, notAnObject := strictjson.UnmarshalStrict(document, &fields)
		if notAnObject != nil {
			return nil, errNoObject
		}
		all, err = append(all, fields), errors.Join(append(repeated, err)...)
	}
	return all, err
}

var errNoObject = errors.New("it is no object with an apiVersion and a kind")

// readManifest finds one tenant's manifest among its files, and returns it and the others.
func readManifest(files []*zip.File, into *transfer.Manifest) (found *zip.File, others []*zip.File, _ error) {
	// Somebody may have packed the folder, and not its contents. An object may be called manifest too, but it lies deeper.
	files = slices.SortedFunc(slices.Values(files), func(a, b *zip.File) int {
		return cmp.Or(cmp.Compare(len(pathOf(a)), len(pathOf(b))), cmp.Compare(a.Name, b.Name))
	})
	at := slices.IndexFunc(files, isCalledManifest)
	if at < 0 {
		return nil, nil, fmt.Errorf("it has no %s, so it is no exported project; for a backup, run `apiserver export` first", manifestFile)
	}
	found = files[at]
	for _, other := range files[at+1:] {
		if isCalledManifest(other) && len(pathOf(other)) == len(pathOf(found)) {
			return nil, nil, fmt.Errorf("either of %s and %s could be its manifest: pack one project at a time", found.Name, other.Name)
		}
	}
	if err := decodeManifest(found, into); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", found.Name, err)
	}
	return found, slices.Delete(files, at, at+1), nil
}

func decodeManifest(f *zip.File, into *transfer.Manifest) error {
	all, err := documentsIn(f)
	if err != nil || len(all) != 1 {
		return cmp.Or(err, errors.New("it must hold one document"))
	}
	switch format, _ := all[0]["format"].(int64); {
	case format > Format:
		return fmt.Errorf("it is in format %d, and this program reads up to %d: use a newer one", format, Format)
	case format < 1:
		return fmt.Errorf("it must say `format: %d`", Format)
	}
	delete(all[0], "exportedAt") // It is for people, and editors respell dates.
	// Another program's YAML may have dropped the quotes from a number.
	for _, key := range []string{"project", "organization", "revision"} {
		if number, isNumber := all[0][key].(int64); isNumber {
			all[0][key] = strconv.FormatInt(number, 10)
		}
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(all[0], into); err != nil {
		return fmt.Errorf("%w (text such as 80, 1.5 or yes needs quotes)", err)
	}
	return nil
}

func objectsIn(f *zip.File) (objects []*unstructured.Unstructured, _ error) {
	all, err := documentsIn(f)
	if err != nil {
		return nil, err
	}
	for len(all) > 0 {
		object := &unstructured.Unstructured{Object: all[0]}
		all = all[1:]
		switch {
		case object.GetAPIVersion() == "" || object.GetKind() == "":
			return nil, errNoObject
		case object.GetKind() == "List" && object.IsList(): // This is what `kubectl get -o yaml` writes for several.
			for _, item := range object.Object["items"].([]any) {
				fields, _ := item.(map[string]any)
				all = append(all, fields)
			}
		default:
			objects = append(objects, object)
		}
	}
	return objects, nil
}
