package policyfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	strictjson "sigs.k8s.io/json"

	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
)

const policyKind = "DiscoveryContextPolicy"

// Parse returns the valid policies in a YAML or JSON file, and an error for each mistake.
func Parse(file File) ([]*v1alpha1.DiscoveryContextPolicy, error) {
	p := parser{path: file.Path}
	// This decoder, unlike the one that kubectl uses, keeps line numbers.
	for decoder := yaml.NewDecoder(bytes.NewReader(file.Content)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); err != nil {
			if !errors.Is(err, io.EOF) {
				p.errs = append(p.errs, fmt.Errorf("%s: %w", file.Path, err))
			}
			if len(p.errs) > 0 {
				p.errs = append(p.errs, hint(file))
			}
			return p.policies, errors.Join(p.errs...)
		}
		p.document(document.Content[0])
	}
}

type parser struct {
	path     string
	policies []*v1alpha1.DiscoveryContextPolicy
	errs     []error
}

func (p *parser) fail(node *yaml.Node, fieldPath string, err error) {
	p.errs = append(p.errs, fmt.Errorf("%s:%d: %w", p.path, find(node, fieldPath).Line, err))
}

func (p *parser) document(node *yaml.Node) {
	if node.ShortTag() == "!!null" {
		return
	}
	if node.Kind != yaml.MappingNode {
		p.fail(node, "", errors.New("a document must be an object with apiVersion, kind, metadata and spec"))
		return
	}
	encoded, err := toJSON(node)
	if err != nil {
		p.fail(node, "", err)
		return
	}
	switch kind := find(node, "kind").Value; kind {
	case policyKind:
		p.policy(node, encoded)
	case "List", policyKind + "List":
		if p.decode(node, encoded, &metav1.List{}) {
			if items := child(node, "items"); items != nil {
				for _, item := range items.Content {
					p.document(item)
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

// toJSON also finds duplicate keys.
func toJSON(node *yaml.Node) ([]byte, error) {
	var value any
	if err := node.Decode(&value); err != nil {
		return nil, err
	}
	return json.Marshal(value)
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
