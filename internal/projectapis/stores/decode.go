package stores

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/apimachinery/pkg/runtime/serializer/recognizer"
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// storedCodec reads whichever encoding the server was set to store.
var storedCodec = recognizer.NewDecoder(cbor.NewSerializer(clientscheme.Scheme, clientscheme.Scheme), clientscheme.Codecs.UniversalDeserializer())

// DecodeAny reads a decrypted value of any kind, with no store and no definition. It gives the version that is stored or, for a CRD, v1.
// With an error, the object is empty.
func DecodeAny(resource schema.GroupResource, plain []byte) (object *unstructured.Unstructured, err error) {
	object = &unstructured.Unstructured{}
	var typed runtime.Object
	var kind *schema.GroupVersionKind
	switch {
	case resource == kinds.CRDs:
		typed, err = projectapis.DecodeCRD(plain)
		kind = new(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
	case kinds.IsBuiltInGroup(resource.Group):
		// Only its own type can read protobuf.
		typed, kind, err = storedCodec.Decode(plain, nil, nil)
	default:
		_, _, err = storedCodec.Decode(plain, nil, object)
		return object, err
	}
	if err != nil {
		return object, err
	}
	typed.GetObjectKind().SetGroupVersionKind(*kind)
	object.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	return object, err
}
