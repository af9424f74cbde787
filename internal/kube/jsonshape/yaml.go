package jsonshape

import (
	"math"

	"go.yaml.in/yaml/v3"
)

// huge is past every limit, and far from overflow.
const huge = math.MaxInt32

// OfYAML returns the shape of the JSON that a YAML text stands for. It does not expand aliases, which can multiply its size.
func OfYAML(text []byte) (Shape, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return Shape{}, err
	}
	return anchors{}.shapeOf(&document), nil
}

type anchors map[*yaml.Node]Shape

func (known anchors) shapeOf(node *yaml.Node) Shape {
	if node.Kind == yaml.AliasNode {
		if shape, ok := known[node.Alias]; ok {
			return shape
		}
		return Shape{Size: huge} // It is inside its own anchor.
	}
	s := Shape{Size: int64(len(node.Value)) + 1, Heap: int64(len(node.Value)) + heapPerValue}
	for _, child := range node.Content {
		inner := known.shapeOf(child)
		s.Depth, s.Size, s.Heap = max(s.Depth, inner.Depth), min(s.Size+inner.Size, huge), min(s.Heap+inner.Heap, huge)
	}
	if node.Kind == yaml.MappingNode || node.Kind == yaml.SequenceNode {
		s.Depth, s.Heap = s.Depth+1, s.Heap+heapPerObject
	}
	if node.Anchor != "" {
		known[node] = s
	}
	return s
}
