package clients

import (
	"encoding/json"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// MetadataPatch is a merge patch of an object's metadata. A nil field is left alone, and an empty list replaces what is there.
type MetadataPatch struct {
	// ResourceVersion makes the patch fail with a conflict if the object has changed.
	ResourceVersion string                  `json:"resourceVersion,omitzero"`
	Labels          map[string]string       `json:"labels,omitzero"`
	Annotations     map[string]string       `json:"annotations,omitzero"`
	Finalizers      []string                `json:"finalizers,omitzero"`
	OwnerReferences []metav1.OwnerReference `json:"ownerReferences,omitzero"`
}

// JSON returns the body of the request.
func (p MetadataPatch) JSON() []byte {
	body, err := json.Marshal(map[string]MetadataPatch{"metadata": p})
	utilruntime.Must(err) // These types always encode.
	return body
}

// Without returns a copy of finalizers that lacks one, and is never nil.
func Without(finalizers []string, finalizer string) []string {
	return slices.DeleteFunc(append([]string{}, finalizers...), func(f string) bool { return f == finalizer })
}

// IgnoreNotFound is for work on an object that may have gone meanwhile.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
