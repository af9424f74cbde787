package readcache

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
)

// collection is one tenant's objects of one resource, in the order of their storage keys.
type collection struct {
	metav1.TypeMeta // Of the list.
	resourceVersion string
	// typedItems is whether the backend gives each item of a list its kind. A stock one does not.
	typedItems bool
	objects    []object
	bytes      int
}

type object struct {
	key             string
	namespace, name string
	labels          labels.Set
	whole, asItem   []byte
}

type listBody struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ListMeta   `json:"metadata"`
	Items           []json.RawMessage `json:"items"`
}

func readCollection(body io.Reader) (*collection, error) {
	var list listBody
	if err := json.NewDecoder(body).Decode(&list); err != nil {
		return nil, err
	}
	if list.Metadata.Continue != "" || list.Metadata.ResourceVersion == "" {
		return nil, errors.New("the list is partial, or has no resourceVersion to watch from")
	}
	c := &collection{TypeMeta: list.TypeMeta}
	if len(list.Items) > 0 {
		var first metav1.TypeMeta
		c.typedItems = json.Unmarshal(list.Items[0], &first) == nil && first.Kind != ""
	}
	for _, item := range list.Items {
		if err := c.apply(watch.Added, item); err != nil {
			return nil, err
		}
	}
	c.resourceVersion = list.Metadata.ResourceVersion
	return c, nil
}

func keyOf(namespace, name string) string { return namespace + "/" + name }

func (c *collection) find(key string) (int, bool) {
	return slices.BinarySearchFunc(c.objects, key, func(o object, key string) int { return cmp.Compare(o.key, key) })
}

func (c *collection) apply(change watch.EventType, raw []byte) error {
	var partial metav1.PartialObjectMetadata
	if err := json.Unmarshal(raw, &partial); err != nil {
		return err
	}
	c.resourceVersion = partial.ResourceVersion
	if change == watch.Bookmark {
		return nil
	}
	o := object{key: keyOf(partial.Namespace, partial.Name), namespace: partial.Namespace, name: partial.Name, labels: partial.Labels}
	at, exists := c.find(o.key)
	if exists {
		c.bytes -= len(c.objects[at].whole)
		c.objects = slices.Delete(c.objects, at, at+1)
	}
	if change == watch.Deleted {
		return nil
	}
	var err error
	o.whole, o.asItem, err = c.bothForms(raw)
	if err != nil {
		return err
	}
	c.bytes += len(o.whole)
	if c.bytes > maxBytes {
		return errors.New("the collection is too large to cache")
	}
	c.objects = slices.Insert(c.objects, at, o)
	return nil
}

// bothForms returns an object as a get sends it, and as a list does.
func (c *collection) bothForms(raw []byte) (whole, asItem []byte, err error) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(raw, &members); err != nil {
		return nil, nil, err
	}
	delete(members, "kind")
	delete(members, "apiVersion")
	asItem, err = json.Marshal(members)
	if err != nil {
		return nil, nil, err
	}
	typeMeta, err := json.Marshal(metav1.TypeMeta{Kind: strings.TrimSuffix(c.Kind, "List"), APIVersion: c.APIVersion})
	whole = slices.Concat(typeMeta[:len(typeMeta)-1], []byte(","), asItem[1:])
	if c.typedItems {
		asItem = whole
	}
	if err == nil && !json.Valid(whole) {
		err = errors.New("the list has no kind, or an object has no fields")
	}
	return whole, asItem, err
}

func (c *collection) answer(r read) ([]byte, bypass) {
	if r.name != "" {
		if at, ok := c.find(keyOf(r.namespace, r.name)); ok {
			return c.objects[at].whole, ""
		}
		return nil, bypassMiss
	}
	empty, err := json.Marshal(listBody{
		TypeMeta: c.TypeMeta, Metadata: metav1.ListMeta{ResourceVersion: c.resourceVersion}, Items: []json.RawMessage{},
	})
	if err != nil {
		return nil, bypassFormat
	}
	// Items are spliced in, since encoding/json would parse each of them again.
	const closing = "]}"
	body := bytes.TrimSuffix(empty, []byte(closing))
	for _, o := range c.objects {
		if (r.namespace == "" || r.namespace == o.namespace) && r.labels.Matches(o.labels) &&
			(r.fields.Empty() || r.fields.Matches(fields.Set{nameField: o.name, namespaceField: o.namespace})) {
			body = append(append(body, o.asItem...), ',')
		}
	}
	return append(bytes.TrimSuffix(body, []byte(",")), closing...), ""
}
