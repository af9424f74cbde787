package main

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	generatedopenapi "k8s.io/kube-aggregator/pkg/generated/openapi"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

var (
	groupVersion = schema.GroupVersion{Group: "notes.example.com", Version: "v1"}
	scheme       = runtime.NewScheme()
	codecs       = serializer.NewCodecFactory(scheme)
)

func init() {
	// With one version, the same types serve as the internal ones.
	scheme.AddKnownTypes(groupVersion, &Note{}, &NoteList{})
	scheme.AddKnownTypes(schema.GroupVersion{Group: groupVersion.Group, Version: runtime.APIVersionInternal}, &Note{}, &NoteList{})
	metav1.AddToGroupVersion(scheme, groupVersion)
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
}

// Note is a piece of text.
type Note struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Text              string `json:"text,omitempty"`
}

// NoteList is a list of notes.
type NoteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Note `json:"items"`
}

// DeepCopyObject makes Note a runtime.Object.
func (n *Note) DeepCopyObject() runtime.Object {
	return &Note{TypeMeta: n.TypeMeta, ObjectMeta: *n.DeepCopy(), Text: n.Text}
}

// DeepCopyObject makes NoteList a runtime.Object.
func (l *NoteList) DeepCopyObject() runtime.Object {
	copied := &NoteList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy(), Items: make([]Note, len(l.Items))}
	for i := range l.Items {
		copied.Items[i] = *l.Items[i].DeepCopyObject().(*Note)
	}
	return copied
}

// OpenAPIModelName names the schema.
func (Note) OpenAPIModelName() string { return "com.example.notes.v1.Note" }

// OpenAPIModelName names the schema.
func (NoteList) OpenAPIModelName() string { return "com.example.notes.v1.NoteList" }

// definitions would come from openapi-gen in a larger API.
func definitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	refer := func(name string) *spec.Schema { return &spec.Schema{SchemaProps: spec.SchemaProps{Ref: ref(name)}} }
	kind := func(metadata, field string, value *spec.Schema, dependencies ...string) common.OpenAPIDefinition {
		object := new(spec.Schema).Typed("object", "").WithProperties(map[string]spec.Schema{
			"apiVersion": *spec.StringProperty(), "kind": *spec.StringProperty(), "metadata": *refer(metadata), field: *value,
		})
		return common.OpenAPIDefinition{Schema: *object, Dependencies: append(dependencies, metadata)}
	}
	note := Note{}.OpenAPIModelName()
	all := generatedopenapi.GetOpenAPIDefinitions(ref) // For the metav1 types.
	all[note] = kind(metav1.ObjectMeta{}.OpenAPIModelName(), "text", spec.StringProperty())
	all[NoteList{}.OpenAPIModelName()] = kind(metav1.ListMeta{}.OpenAPIModelName(), "items", spec.ArrayProperty(refer(note)), note)
	return all
}
