package objects

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	kjson "k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"

	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

func TestOnlyAnObjectWithNoOwnerAndNoDeletionIsRuledOut(t *testing.T) {
	for name, test := range map[string]struct {
		metadata metav1.ObjectMeta
		want     bool
	}{
		"plain":    {metadata: metav1.ObjectMeta{Name: "x", Finalizers: []string{"a/b"}, Labels: map[string]string{"a": "b"}}},
		"owned":    {metadata: metav1.ObjectMeta{Name: "x", OwnerReferences: []metav1.OwnerReference{{}}}, want: true},
		"deleting": {metadata: metav1.ObjectMeta{Name: "x", DeletionTimestamp: new(metav1.Now())}, want: true},
	} {
		for format, encoding := range map[string]struct {
			encoder runtime.Encoder
			opaque  bool
		}{
			"protobuf": {encoder: protobuf.NewSerializer(nil, nil)},
			"JSON":     {encoder: kjson.NewSerializerWithOptions(kjson.DefaultMetaFactory, nil, nil, kjson.SerializerOptions{})},
			"CBOR":     {encoder: cbor.NewSerializer(nil, nil), opaque: true},
		} {
			t.Run(name+" as "+format, func(t *testing.T) {
				object := &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: test.metadata, Data: map[string]string{"k": "v"}}
				stored, err := runtime.Encode(encoding.encoder, object)
				require.NoError(t, err)
				assert.Equal(t, test.want || encoding.opaque, mayBeOwnedOrDeleting(stored))

				var read metav1.PartialObjectMetadata
				_, _, err = asStored.Decode(stored, nil, &read)
				require.NoError(t, err)
				assert.Equal(t, "x", read.Name)
			})
		}
	}
	assert.True(t, mayBeOwnedOrDeleting([]byte("k8s:enc:aesgcm:v1:key:...")), "encrypted")
	assert.True(t, mayBeOwnedOrDeleting([]byte("k8s\x00damaged")), "damaged")
	assert.True(t, mayBeOwnedOrDeleting(nil), "not held")
}

func TestWhatIsRememberedOfADroppedValue(t *testing.T) {
	for stored, want := range map[string]mirror.Hints{
		`{"metadata":{"name":"x"}}`:                                      0,
		`{"metadata":{"ownerReferences":[{}]}}`:                          hintOwnedOrDeleting,
		`{"metadata":{"annotations":{"tenantplane.io/protect":"true"}}}`: hintProtected,
		"k8s\x00 tenantplane.io/protect":                                 hintOwnedOrDeleting | hintProtected,
		"k8s:enc:aesgcm:v1:key:...":                                      hintOwnedOrDeleting | hintProtected | hintEncrypted,
	} {
		assert.Equal(t, want, HintsOf([]byte(stored)), stored)
	}
}
