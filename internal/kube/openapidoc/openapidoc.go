// Package openapidoc cuts OpenAPI v2 and v3 documents down to some of their paths.
//
// It works on compact JSON and leaves each path and schema unparsed. That is several
// times faster than kube-openapi's types, which can filter only v2, and only by prefix.
package openapidoc

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const kindsExtension = "x-kubernetes-group-version-kind"

// Inside a JSON string the quotes are escaped, so a description cannot match.
var reference = regexp.MustCompile(`"\$ref":\s*"([^"]*)"`)

var unescapePointer = strings.NewReplacer("~1", "/", "~0", "~")

type object map[string]json.RawMessage

// document keeps apart the sections that references point into.
type document struct {
	root, components, paths object
	sections                map[string]object // By pointer prefix, such as "#/definitions/".
}

// Filter keeps the paths that keepPath accepts and whatever they refer to. Shared
// schemas such as DeleteOptions list every group; keepKindsOf trims those lists.
func Filter(body []byte, keepPath func(string) bool, keepKindsOf func(schema.GroupVersion) bool) ([]byte, error) {
	doc, err := parse(body)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(doc.paths, func(path string, _ json.RawMessage) bool { return !keepPath(path) })
	used, _ := doc.reachable()
	for prefix, section := range doc.sections {
		for name, definition := range section {
			if !used[prefix+name] {
				delete(section, name)
				continue
			}
			section[name], err = trimKinds(definition, keepKindsOf)
			if err != nil {
				return nil, err
			}
		}
	}
	return doc.encode()
}

// CheckReferences reports a reference that clients could not follow.
func CheckReferences(body []byte) error {
	doc, err := parse(body)
	if err != nil {
		return err
	}
	if _, broken := doc.reachable(); len(broken) > 0 {
		return fmt.Errorf("clients cannot follow the reference %q", slices.Min(broken))
	}
	return nil
}

func parse(body []byte) (*document, error) {
	doc := &document{sections: map[string]object{}}
	if err := json.Unmarshal(body, &doc.root); err != nil {
		return nil, err
	}
	var err error
	doc.paths, err = doc.root.child("paths")
	if err != nil {
		return nil, err
	}
	doc.components, err = doc.root.child("components")
	if err != nil {
		return nil, err
	}
	return doc, doc.eachSection(func(parent object, name, prefix string) (err error) {
		doc.sections[prefix], err = parent.child(name)
		return err
	})
}

func (d *document) eachSection(visit func(parent object, name, prefix string) error) error {
	for _, name := range []string{"definitions", "schemas", "parameters", "responses", "requestBodies"} {
		for prefix, parent := range map[string]object{"#/": d.root, "#/components/": d.components} {
			if _, ok := parent[name]; ok {
				if err := visit(parent, name, prefix+name+"/"); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (d *document) encode() ([]byte, error) {
	err := d.eachSection(func(parent object, name, prefix string) error { return parent.replace(name, d.sections[prefix]) })
	if err != nil {
		return nil, err
	}
	if err := d.root.replace("components", d.components); err != nil {
		return nil, err
	}
	if err := d.root.replace("paths", d.paths); err != nil {
		return nil, err
	}
	return json.Marshal(d.root)
}

// reachable follows references from the paths. One that needs unescaping counts as
// broken too, because kubectl and Argo CD do not unescape.
func (d *document) reachable() (used map[string]bool, broken []string) {
	used = map[string]bool{}
	for pending := slices.Collect(maps.Values(d.paths)); len(pending) > 0; pending = pending[1:] {
		for _, match := range reference.FindAllSubmatch(pending[0], -1) {
			pointer := string(match[1])
			split := strings.LastIndex(pointer, "/") + 1
			prefix, name := pointer[:split], unescapePointer.Replace(pointer[split:])
			if used[prefix+name] {
				continue
			}
			used[prefix+name] = true
			target, ok := d.sections[prefix][name]
			if !ok || prefix+name != pointer {
				broken = append(broken, pointer)
			}
			pending = append(pending, target)
		}
	}
	return used, broken
}

func trimKinds(definition json.RawMessage, keepKindsOf func(schema.GroupVersion) bool) (json.RawMessage, error) {
	if !bytes.Contains(definition, []byte(kindsExtension)) {
		return definition, nil
	}
	var fields object
	var kinds []metav1.GroupVersionKind
	if json.Unmarshal(definition, &fields) != nil || json.Unmarshal(fields[kindsExtension], &kinds) != nil || len(kinds) < 2 {
		return definition, nil //nolint:nilerr // Anything but a list of kinds stays as it is.
	}
	kinds = slices.DeleteFunc(kinds, func(k metav1.GroupVersionKind) bool {
		return !keepKindsOf(schema.GroupVersion{Group: k.Group, Version: k.Version})
	})
	if err := fields.replace(kindsExtension, kinds); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

func (o object) child(name string) (child object, err error) {
	if raw, ok := o[name]; ok {
		err = json.Unmarshal(raw, &child)
	}
	return child, err
}

// replace sets a field only if the object has it.
func (o object) replace(name string, value any) (err error) {
	if _, ok := o[name]; ok {
		o[name], err = json.Marshal(value)
	}
	return err
}
