package objects

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/runtime/serializer/recognizer"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// decoder makes one resource's records into objects of one version.
type decoder struct {
	mirror      *mirror.Mirror
	resource    schema.GroupResource
	transformer value.Transformer
	codec       runtime.Decoder
	weigh       func(context.Context, *mirror.Record, int64) int64
	newObject   func() runtime.Object
	// finish is the last step for each object, after any conversion.
	finish func(metav1.Object, keys.Location)
	// private is set for a reader that keeps or changes what it is given, and so shares nothing.
	private bool
}

// asStored fills in whatever type it is given, with no conversion and no defaults. Its scheme is empty for that reason.
var asStored = recognizer.NewDecoder(
	unregisteredCBOR{Serializer: cbor.NewSerializer(nil, nil)},
	json.NewSerializerWithOptions(anyKind{}, noTypes, noTypes, json.SerializerOptions{}),
	serializer.NewCodecFactory(noTypes).UniversalDeserializer())

var noTypes = runtime.NewScheme()

// anyKind spares parsing JSON a second time to learn its kind. The decoded object has that.
type anyKind struct{}

func (anyKind) Interpret([]byte) (*schema.GroupVersionKind, error) {
	return &schema.GroupVersionKind{}, nil
}

// unregisteredCBOR does as the other encodings' serializers do. Upstream's for CBOR refuses a type that its scheme lacks.
type unregisteredCBOR struct{ cbor.Serializer }

func (unregisteredCBOR) Decode(data []byte, _ *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	// Straight into a struct, it would refuse the fields that the struct lacks.
	var fields map[string]any
	if err := direct.Unmarshal(data, &fields); err != nil {
		return nil, nil, err
	}
	return into, nil, runtime.DefaultUnstructuredConverter.FromUnstructured(fields, into)
}

func (d *decoder) locate(record *mirror.Record) keys.Location { return d.mirror.Root.Parse(record.Key) }

// decodeInto takes a record that holds its value. It fails only if the object cannot be read.
func (d *decoder) decodeInto(ctx context.Context, record *mirror.Record, into runtime.Object) error {
	at := d.locate(record)
	plain, err := decrypt(ctx, d.transformer, record)
	if err == nil {
		_, _, err = d.codec.Decode(plain, nil, into)
	}
	if err != nil {
		metrics.UnreadableObjects.WithLabelValues(d.resource.Group, d.resource.Resource).Inc()
		// The cause is not wrapped, because its status code would become the request's.
		return fmt.Errorf("%s cannot be read: %s", at, err.Error())
	}
	object := into.(metav1.Object)
	setRevision(object, record.Revision)
	d.finish(object, at)
	return nil
}

// decode returns an object that other requests may hold too, and that must not be changed.
func (d *decoder) decode(ctx context.Context, record *mirror.Record) (runtime.Object, error) {
	build := func() (runtime.Object, error) {
		object := d.newObject()
		return object, d.decodeInto(ctx, record, object)
	}
	if d.private {
		return build()
	}
	return mirror.Share(record, d, build)
}

func decrypt(ctx context.Context, transformer value.Transformer, record *mirror.Record) ([]byte, error) {
	stored := record.Value()
	// A request that gives up must not make a sound object look unreadable. A key service has its own timeout.
	plain, _, err := transformer.TransformFromStorage(context.WithoutCancel(ctx), stored, value.DefaultContext(record.Key))
	if err == nil && len(plain) == 0 {
		// The decoders would make an empty object of it.
		return nil, errors.New("its value is empty")
	}
	return plain, err
}

func setRevision(object metav1.Object, revision int64) {
	object.SetResourceVersion(strconv.FormatInt(revision, 10))
}

// Plain returns a held record's value, decrypted.
func (s Source) Plain(ctx context.Context, record *mirror.Record) ([]byte, error) {
	return decrypt(ctx, s.TransformerOf(s.Mirror.Root.Parse(record.Key).Resource), record)
}

// StoredSize is the size of an encoded object once it has been compressed and encrypted.
func (s Source) StoredSize(ctx context.Context, key string, encoded []byte) (int64, error) {
	stored, err := s.TransformerOf(s.Mirror.Root.Parse(key).Resource).TransformToStorage(ctx, encoded, value.DefaultContext(key))
	return int64(len(stored)), err
}

// ErrMayPass marks a failure to read that says nothing about the object, such as a key service that is away.
var ErrMayPass = errors.New("it cannot be read just now")

// Metadata reads only a record's metadata, which needs no converter.
func (s Source) Metadata(ctx context.Context, record *mirror.Record) (*metav1.ObjectMeta, error) {
	record, err := s.Mirror.WithValue(ctx, record, record.Revision)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMayPass, err)
	}
	object, err := metadataOf(ctx, s.TransformerOf(s.Mirror.Root.Parse(record.Key).Resource), record)
	if err != nil && needsKeyService(record) {
		return nil, fmt.Errorf("%w: %w", ErrMayPass, err)
	}
	return object, err
}

func metadataOf(ctx context.Context, transformer value.Transformer, record *mirror.Record) (*metav1.ObjectMeta, error) {
	plain, err := decrypt(ctx, transformer, record)
	if err != nil {
		return nil, err
	}
	var object metav1.PartialObjectMetadata
	if _, _, err := asStored.Decode(plain, nil, &object); err != nil {
		return nil, err
	}
	if object.UID == "" {
		return nil, errors.New("it has no UID")
	}
	setRevision(&object, record.Revision)
	return &object.ObjectMeta, nil
}
