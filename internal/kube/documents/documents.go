// Package documents reads files of Kubernetes objects, as people save them, with the decoder that kubectl uses.
package documents

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// HasExtension reports whether a file's name says that it holds YAML or JSON. Notepad and TextEdit add .txt to such a name.
func HasExtension(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(PlainName(name)))
}

// PlainName is a file's name in lower case, without the .txt that an editor has added.
func PlainName(name string) string { return strings.TrimSuffix(strings.ToLower(name), ".txt") }

// Text returns a file as UTF-8, with no byte order mark.
func Text(file io.Reader) ([]byte, error) {
	return io.ReadAll(transform.NewReader(file, unicode.BOMOverride(encoding.Nop.NewDecoder())))
}

// Decode returns each document that is not empty, as JSON. It is for text that a program wrote.
func Decode(text []byte) (documents [][]byte, _ error) {
	for decoder := utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096); ; {
		var document runtime.RawExtension
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Raw) > 0 {
			documents = append(documents, document.Raw)
		}
	}
}

// DecodeEdited is Decode for text that a person may have edited. kubectl's decoder drops the first of two keys
// of one name in silence, and so a whole object if a --- is missing. This refuses such a file.
func DecodeEdited(text []byte) ([][]byte, error) {
	documents, err := Decode(text)
	if err == nil && areVerbatim(documents, text) {
		return documents, nil
	}
	outline, outlineErr := Outline(text)
	switch {
	case err != nil && bytes.HasPrefix(bytes.TrimSpace(text), []byte(`{"`)):
		return nil, err // YAML's complaint would be about the JSON that is right.
	case outlineErr != nil || err != nil:
		return nil, cmp.Or(outlineErr, err)
	case len(outline) != len(documents):
		return nil, fmt.Errorf("only %d of its %d documents can be read: put each --- on a line of its own, and end lines with LF or CRLF", len(documents), len(outline))
	default:
		return documents, nil
	}
}

// areVerbatim is true for JSON, from which the decoder drops nothing.
func areVerbatim(documents [][]byte, text []byte) bool {
	for _, document := range documents {
		var isNext bool
		text, isNext = bytes.CutPrefix(bytes.TrimSpace(text), document)
		if !isNext {
			return false
		}
	}
	return len(bytes.TrimSpace(text)) == 0
}

// Outline returns the YAML documents that are not empty, with their line numbers. It refuses a key that is repeated.
func Outline(text []byte) (outline []*yaml.Node, _ error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		var content any
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return outline, nil
		} else if err != nil {
			return nil, err
		}
		if err := document.Decode(&content); err != nil {
			return nil, fmt.Errorf("%w (between two objects, put a line of ---)", err)
		}
		if content != nil {
			outline = append(outline, document.Content[0])
		}
	}
}
