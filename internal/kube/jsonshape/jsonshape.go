// Package jsonshape measures JSON without decoding it, so that a limit can be checked before any costly work.
package jsonshape

import (
	"bytes"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MaxDepth is far above any real object, and far below the 10,000 at which JSON decoders give up. An object that
// could just be decoded alone could not be inside a list or a watch event, and so would break every informer of all projects.
const MaxDepth = 256

// What a Go map, and each value in a map or a slice, takes once it is decoded.
const (
	heapPerObject = 400
	heapPerValue  = 64
)

// MaxHeapPerByte is about the most that any text takes, for each of its bytes.
const MaxHeapPerByte = 64

// Shape describes a JSON text.
type Shape struct {
	Depth int
	// Size leaves out white space, and counts an escape as one byte. So it is the least that the text could take.
	Size int64
	// Heap is about the memory that it takes as maps and slices.
	Heap int64
}

// Of makes no sense of invalid JSON, and does not fail on it.
func Of(text []byte) (s Shape) {
	depth, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
			if i < len(text) && text[i] == 'u' {
				i += len("0000")
			}
		case inString:
		case c <= ' ':
			continue
		case c == '{', c == '[':
			depth++
			s.Depth, s.Heap = max(s.Depth, depth), s.Heap+heapPerObject
		case c == '}', c == ']':
			depth--
		case c == ',':
			s.Heap += heapPerValue
		}
		s.Size++
	}
	s.Heap += s.Size
	return s
}

// RoughHeap is many times quicker than Of. It takes punctuation inside strings for structure, and so may say too much.
func RoughHeap(text []byte) int64 {
	objects := bytes.Count(text, []byte("{")) + bytes.Count(text, []byte("["))
	return int64(min(len(text)+heapPerObject*objects+heapPerValue*bytes.Count(text, []byte(",")), MaxHeapPerByte*len(text)))
}

// DepthOf measures a value that has been decoded.
func DepthOf(value any) (depth int) {
	switch value := value.(type) {
	case map[string]any:
		for _, child := range value {
			depth = max(depth, DepthOf(child))
		}
	case []any:
		for _, child := range value {
			depth = max(depth, DepthOf(child))
		}
	default:
		return 0
	}
	return depth + 1
}

// DepthOfManagedFields measures the one free-form part of a built-in kind's metadata.
func DepthOfManagedFields(entries []metav1.ManagedFieldsEntry) (depth int) {
	for _, entry := range entries {
		if entry.FieldsV1 != nil {
			depth = max(depth, Of(entry.FieldsV1.GetRawBytes()).Depth)
		}
	}
	return depth
}
