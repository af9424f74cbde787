// Package policyfile reads and validates policy files.
package policyfile

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tenantplane/tenantplane/internal/kube/documents"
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
		if !entry.IsDir() && documents.HasExtension(entry.Name()) && !isNeverAPolicy(entry.Name()) {
			manifests = append(manifests, filepath.Join(path, entry.Name()))
		}
	}
	return manifests, nil
}

// isNeverAPolicy is true of kustomize's own file, of Markdown, and of hidden files, which include editors' lock files and a mounted ConfigMap's "..data".
func isNeverAPolicy(name string) bool {
	name = documents.PlainName(name)
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "kustomization.y") || name == "kustomization.json" || filepath.Ext(name) == ".md"
}

// PassedOver says, of whatever Read leaves out of the directories among paths, why it does.
func PassedOver(paths []string) (reasons []string) {
	for _, path := range paths {
		entries, _ := os.ReadDir(path) // Read reports any trouble.
		for _, entry := range entries {
			if !isNeverAPolicy(entry.Name()) && (entry.IsDir() || !documents.HasExtension(entry.Name())) {
				reasons = append(reasons, fmt.Sprintf("%q is not read, because it is no file that ends in .yaml, .yml or .json", filepath.Join(path, entry.Name())))
			}
		}
	}
	return reasons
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
