// Package policyfile reads and validates policy files.
package policyfile

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxFileBytes is what a ConfigMap can hold.
const maxFileBytes = 1 << 20

// File is a policy file's path and bytes.
type File struct {
	Path    string
	Content []byte
}

// Read reads each file, and the manifests directly inside each directory. A file that
// is named twice is read once.
func Read(paths []string) ([]File, error) {
	var files []File
	for _, path := range paths {
		expanded, err := expand(filepath.Clean(path))
		if err != nil {
			return nil, err
		}
		for _, path := range expanded {
			if slices.ContainsFunc(files, func(f File) bool { return f.Path == path }) {
				continue
			}
			content, err := readBounded(path)
			if err != nil {
				return nil, err
			}
			files = append(files, File{Path: path, Content: content})
		}
	}
	return files, nil
}

func expand(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var manifests []string
	for _, entry := range entries {
		if !entry.IsDir() && isManifest(entry.Name()) {
			manifests = append(manifests, filepath.Join(path, entry.Name()))
		}
	}
	return manifests, nil
}

// isManifest passes over kustomize's own file and over hidden ones, which include
// editors' lock files and a mounted ConfigMap's "..data".
func isManifest(name string) bool {
	name = strings.ToLower(name)
	extension := filepath.Ext(name)
	return slices.Contains([]string{".yaml", ".yml", ".json"}, extension) &&
		!strings.HasPrefix(name, ".") && strings.TrimSuffix(name, extension) != "kustomization"
}

func readBounded(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(content) > maxFileBytes {
		return nil, fmt.Errorf("%s: larger than the limit of %d bytes; split it into several files", path, maxFileBytes)
	}
	return content, err
}
