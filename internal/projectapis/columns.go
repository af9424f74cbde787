package projectapis

import (
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/util/jsonpath"
)

const maxColumns, maxColumnPathBytes = 100, 500

// checkColumns refuses printer columns whose work could be many times an object's size.
// A union or a recursive descent multiplies the results so far, and a cell shows only the first of them anyway.
func checkColumns(columns []apiextensionsv1.CustomResourceColumnDefinition) error {
	if len(columns) > maxColumns {
		return fmt.Errorf("a version has %d printer columns, and the limit is %d", len(columns), maxColumns)
	}
	for _, column := range columns {
		if len(column.JSONPath) > maxColumnPathBytes || !isPlainPath(column.JSONPath) {
			return fmt.Errorf("the printer column %.100q needs a valid jsonPath of at most %d bytes, with no union, recursive descent or range", column.Name, maxColumnPathBytes)
		}
	}
	return nil
}

func isPlainPath(path string) bool {
	parsed, err := jsonpath.Parse("", "{"+path+"}")
	return err == nil && len(parsed.Root.Nodes) == 1 && !multiplies(parsed.Root)
}

func multiplies(node jsonpath.Node) bool {
	switch node := node.(type) {
	case *jsonpath.ListNode:
		return slices.ContainsFunc(node.Nodes, multiplies)
	case *jsonpath.FilterNode:
		return multiplies(node.Left) || multiplies(node.Right)
	case *jsonpath.UnionNode, *jsonpath.RecursiveNode, *jsonpath.IdentifierNode:
		return true
	default:
		return false
	}
}
