package archive

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/sets"
)

// encode chooses each text's style itself. The libraries' own choice does not bring every text back: a key "<<", for one, merges its value away.
func encode(object map[string]any) ([]byte, error) {
	var out bytes.Buffer
	encoder := yamlv3.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := errors.Join(encoder.Encode(nodeOf(object)), encoder.Close())
	return out.Bytes(), err
}

func nodeOf(value any) *yamlv3.Node {
	switch value := value.(type) {
	case map[string]any:
		node := &yamlv3.Node{Kind: yamlv3.MappingNode}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			node.Content = append(node.Content, nodeOf(key), nodeOf(value[key]))
		}
		return node
	case []any:
		node := &yamlv3.Node{Kind: yamlv3.SequenceNode}
		for _, item := range value {
			node.Content = append(node.Content, nodeOf(item))
		}
		return node
	case string:
		return &yamlv3.Node{Kind: yamlv3.ScalarNode, Value: value, Style: styleOf(value)}
	case nil:
		return &yamlv3.Node{Kind: yamlv3.ScalarNode, Value: "null"}
	default:
		return &yamlv3.Node{Kind: yamlv3.ScalarNode, Value: fmt.Sprint(value)}
	}
}

var (
	word = regexp.MustCompile(`^[A-Za-z][\w./-]*$`)
	// otherValues are the words that Kubernetes' YAML does not read as text.
	otherValues = sets.New("y", "n", "yes", "no", "on", "off", "true", "false", "null")
)

func styleOf(text string) yamlv3.Style {
	const maxWord = 256
	isOdd := func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }
	switch {
	case len(text) <= maxWord && word.MatchString(text) && !otherValues.Has(strings.ToLower(text)):
		return 0
	case strings.Contains(text, "\n") && text[0] > ' ' && !strings.HasSuffix(text, "\n\n") && !strings.ContainsFunc(text, isOdd):
		return yamlv3.LiteralStyle
	default:
		return yamlv3.DoubleQuotedStyle
	}
}
