package policyfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	strictjson "sigs.k8s.io/json"

	"github.com/tenantplane/tenantplane/internal/kube/documents"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
)

const policyKind = "DiscoveryContextPolicy"

// Parse returns the valid policies in a YAML or JSON file, and an error for each mistake.
func Parse(file File) ([]*v1alpha1.DiscoveryContextPolicy, error) {
	text, err := documents.Text(bytes.NewReader(file.Content))
	// There is none for JSON that YAML cannot read. Its mistakes are then reported with no line.
	outline, notYAML := documents.Outline(text)
	if err == nil && notYAML == nil {
		text, err = withTextQuoted(outline)
	}
	all, decodeErr := documents.DecodeEdited(text)
	p := parser{path: file.Path}
	if err := cmp.Or(err, decodeErr); err != nil {
		p.errs = append(p.errs, fmt.Errorf("%s: %w", file.Path, err))
	}
	for i, encoded := range all {
		node := &yaml.Node{}
		if i < len(outline) {
			node = outline[i]
		}
		p.document(node, encoded)
	}
	if len(p.errs) > 0 {
		p.errs = append(p.errs, hint(file))
	}
	return p.policies, errors.Join(p.errs...)
}

// withTextQuoted keeps the meaning of the files that earlier releases read as YAML 1.2. To kubectl, a label such as `beta: yes` is no text.
func withTextQuoted(outline []*yaml.Node) (text []byte, _ error) {
	var quote func(*yaml.Node)
	quote = func(node *yaml.Node) {
		if node.ShortTag() == "!!str" && node.Kind == yaml.ScalarNode {
			node.Style = yaml.DoubleQuotedStyle
		}
		node.HeadComment, node.LineComment, node.FootComment = "", "", ""
		for _, part := range node.Content {
			quote(part)
		}
	}
	for _, document := range outline {
		quote(document)
		encoded, err := yaml.Marshal(document)
		if err != nil {
			return nil, err
		}
		text = fmt.Appendf(text, "---\n%s", encoded)
	}
	return text, nil
}

type parser struct {
	path     string
	policies []*v1alpha1.DiscoveryContextPolicy
	errs     []error
}

func (p *parser) fail(node *yaml.Node, fieldPath string, err error) {
	place := p.path
	if line := find(node, fieldPath).Line; line > 0 {
		place += ":" + strconv.Itoa(line)
	}
	p.errs = append(p.errs, fmt.Errorf("%s: %w", place, err))
}

func (p *parser) document(node *yaml.Node, encoded []byte) {
	var typed struct {
		Kind any `json:"kind"`
	}
	if strictjson.UnmarshalCaseSensitivePreserveInts(encoded, &typed) != nil {
		p.fail(node, "", errors.New("a document must be an object with apiVersion, kind, metadata and spec"))
		return
	}
	switch kind, _ := typed.Kind.(string); kind {
	case policyKind:
		p.policy(node, encoded)
	case "List", policyKind + "List":
		var list metav1.List
		if p.decode(node, encoded, &list) {
			for i, item := range list.Items {
				if item.Raw != nil {
					p.document(find(node, fmt.Sprintf("items[%d]", i)), item.Raw)
				}
			}
		}
	default:
		p.fail(node, "kind", field.NotSupported(field.NewPath("kind"), kind, []string{policyKind, "List"}))
	}
}

func (p *parser) policy(node *yaml.Node, encoded []byte) {
	policy := &v1alpha1.DiscoveryContextPolicy{}
	if !p.decode(node, encoded, policy) {
		return
	}
	errs := Validate(policy)
	if want := v1alpha1.SchemeGroupVersion.String(); policy.APIVersion != want {
		errs = append(errs, field.NotSupported(field.NewPath("apiVersion"), policy.APIVersion, []string{want}))
	}
	for _, err := range errs {
		p.fail(node, err.Field, err)
	}
	if len(errs) == 0 {
		p.policies = append(p.policies, policy)
	}
}

func (p *parser) decode(node *yaml.Node, encoded []byte, into any) bool {
	unknownFields, err := strictjson.UnmarshalStrict(encoded, into)
	if wrongType := (*json.UnmarshalTypeError)(nil); errors.As(err, &wrongType) {
		p.fail(node, wrongType.Field, fmt.Errorf("%s: found %s, but %s belongs here", wrongType.Field, wrongType.Value, describe(wrongType)))
	} else if err != nil {
		p.fail(node, "", err)
	}
	for _, unknown := range unknownFields {
		var named strictjson.FieldError
		if errors.As(unknown, &named) {
			p.fail(node, named.FieldPath(), unknown)
		} else {
			p.fail(node, "", unknown)
		}
	}
	return err == nil && len(unknownFields) == 0
}

func describe(wrongType *json.UnmarshalTypeError) string {
	switch kind := wrongType.Type.Kind().String(); kind {
	case "slice":
		return "a list"
	case "struct", "map":
		return "an object"
	case "string":
		return "a string (quote it)"
	default:
		return kind
	}
}

// find follows a path such as spec.rules[1].contexts as far as it leads.
func find(node *yaml.Node, fieldPath string) *yaml.Node {
	for _, step := range strings.FieldsFunc(fieldPath, func(r rune) bool { return strings.ContainsRune(".[]", r) }) {
		next := child(node, step)
		if next == nil {
			break
		}
		node = next
	}
	return node
}

func child(node *yaml.Node, step string) *yaml.Node {
	if index, err := strconv.Atoi(step); err == nil && node.Kind == yaml.SequenceNode && index >= 0 && index < len(node.Content) {
		return node.Content[index]
	}
	if node.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(node.Content, 2) {
			if pair[0].Value == step {
				return pair[1]
			}
		}
	}
	return nil
}
