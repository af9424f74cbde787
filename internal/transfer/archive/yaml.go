package archive

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/util/sets"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// encode chooses each text's style itself. The libraries' own choice does not bring every text back: a key "<<", for one, merges its value away.
func encode(object map[string]any) ([]byte, error) {
	var out bytes.Buffer
	encoder := yamlv3.NewEncoder(&out)
	encoder.SetIndent(2)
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

// documentsOf yields each YAML or JSON document of a file, as JSON.
func documentsOf(file io.Reader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		documents := utilyaml.NewYAMLReader(bufio.NewReader(transform.NewReader(file, unicode.BOMOverride(encoding.Nop.NewDecoder()))))
		for {
			document, err := documents.Read()
			if errors.Is(err, io.EOF) {
				return
			}
			if err == nil {
				document, err = yaml.YAMLToJSONStrict(document)
			}
			if string(document) != "null" && !yield(document, err) || err != nil {
				return
			}
		}
	}
}
