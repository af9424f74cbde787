package harness

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Response is a whole answer. If the request failed, its Code is zero and its Body is the error.
type Response struct {
	Code   int
	Header http.Header
	Body   string

	t testing.TB
}

// Into decodes the body.
func (r Response) Into(value any) {
	r.t.Helper()
	require.NoError(r.t, json.Unmarshal([]byte(r.Body), value), "%.600s", r.Body)
}

// Object decodes the body's metadata.
func (r Response) Object() (object metav1.PartialObjectMetadata) {
	r.Into(&object)
	return object
}

// List decodes the metadata of a list and its items.
func (r Response) List() (list metav1.PartialObjectMetadataList) {
	r.Into(&list)
	return list
}

// Names returns the names of a list's items.
func (r Response) Names() []string {
	names := []string{}
	for _, item := range r.List().Items {
		names = append(names, item.Name)
	}
	return names
}

// Field returns a field of the body as text.
func (r Response) Field(path ...string) string {
	var object map[string]any
	r.Into(&object)
	value, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	return fmt.Sprint(value)
}
