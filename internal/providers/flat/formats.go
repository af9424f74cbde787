package flat

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1beta1 "k8s.io/apimachinery/pkg/apis/meta/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// builtIn reads and writes the kinds that have a form in protobuf.
var builtIn = func() serializer.CodecFactory {
	scheme := runtime.NewScheme()
	utilruntime.Must(errors.Join(clientgoscheme.AddToScheme(scheme), metav1.AddMetaToScheme(scheme), metav1beta1.AddMetaToScheme(scheme)))
	return serializer.NewCodecFactory(scheme)
}()

// errUnreadable marks a body that is not what its Content-Type says.
var errUnreadable = errors.New("the body cannot be read")

// edit changes decoded JSON, and returns what is to be encoded.
type edit func(document any) (any, error)

// mediaTypeOf reads a Content-Type as loosely as upstream's PATCH does.
func mediaTypeOf(header http.Header) string {
	mediaType, _, _ := strings.Cut(header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// rewrite edits a body, and keeps its encoding. It tells onDuplicate of each key that comes twice, of which only the last is kept.
func rewrite(body []byte, mediaType string, change edit, onDuplicate func(error)) ([]byte, error) {
	switch {
	case mediaType == runtime.ContentTypeProtobuf:
		return rewriteProtobuf(body, change)
	case strings.HasSuffix(mediaType, "yaml") && !json.Valid(body):
		return rewriteYAML(body, change, onDuplicate)
	default:
		return rewriteJSON(body, change, onDuplicate)
	}
}

func rewriteJSON(body []byte, change edit, onDuplicate func(error)) ([]byte, error) {
	var document any
	duplicates, err := kjson.UnmarshalStrict(body, &document, kjson.DisallowDuplicateFields)
	if err != nil {
		return nil, errUnreadable
	}
	for _, duplicate := range duplicates {
		onDuplicate(duplicate)
	}
	document, err = change(document)
	if err != nil {
		return nil, err
	}
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false) // That could make a body six times as long.
	err = encoder.Encode(document)
	return encoded.Bytes(), err
}

func rewriteYAML(body []byte, change edit, onDuplicate func(error)) ([]byte, error) {
	asJSON, duplicate := yaml.YAMLToJSONStrict(body)
	if duplicate != nil {
		var err error
		asJSON, err = yaml.YAMLToJSON(body)
		if err != nil {
			return nil, errUnreadable
		}
		onDuplicate(duplicate)
	}
	asJSON, err := rewriteJSON(asJSON, change, onDuplicate)
	if err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(asJSON)
}

func rewriteProtobuf(body []byte, change edit) ([]byte, error) {
	info, _ := runtime.SerializerInfoForMediaType(builtIn.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	object, kind, err := info.Serializer.Decode(body, nil, nil)
	if err != nil {
		return nil, errUnreadable
	}
	object.GetObjectKind().SetGroupVersionKind(*kind)
	document, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err == nil {
		_, err = change(document) // An object is changed in place.
	}
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(document, object)
	}
	if err != nil {
		return nil, err
	}
	return runtime.Encode(info.Serializer, object)
}
