package stores

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
)

var gzipMagic = []byte{0x1f, 0x8b}

// compressing gzips projects' own CRDs before they are encrypted. Those are large and seldom read,
// and a thousand projects that install one chart would each keep it in memory.
type compressing struct{ value.Transformer }

// WithCompression takes a resource's transformer, which is nil without encryption.
func WithCompression(resource schema.GroupResource, next value.Transformer) value.Transformer {
	if next == nil {
		next = objects.NoEncryption
	}
	if resource != kinds.CRDs {
		return next
	}
	return compressing{Transformer: next}
}

func isProjectsCRD(key string) bool { return strings.Contains(key, "/"+keys.OwnFolder+"/") }

func (c compressing) TransformToStorage(ctx context.Context, plain []byte, key value.Context) ([]byte, error) {
	if !isProjectsCRD(string(key.AuthenticatedData())) {
		return c.Transformer.TransformToStorage(ctx, plain, key)
	}
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, err := writer.Write(plain)
	if err := errors.Join(err, writer.Close()); err != nil {
		return nil, err
	}
	return c.Transformer.TransformToStorage(ctx, compressed.Bytes(), key)
}

func (c compressing) TransformFromStorage(ctx context.Context, stored []byte, key value.Context) (_ []byte, isStale bool, _ error) {
	decrypted, isStale, err := c.Transformer.TransformFromStorage(ctx, stored, key)
	if err != nil || !isProjectsCRD(string(key.AuthenticatedData())) {
		return decrypted, isStale, err
	}
	plain, err := decompress(decrypted)
	return plain, isStale, err
}

// decompress undoes gzip. Given the decrypted value of a project's own CRD, it returns JSON.
func decompress(compressed []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

// likelyCompression is for a value that is also encrypted.
const likelyCompression = 10

// weighCRD reads the plain size from gzip's last four bytes.
func weighCRD(_ context.Context, record *mirror.Record, heap int64) int64 {
	switch stored := record.Value(); {
	case !isProjectsCRD(record.Key):
		return heap
	case len(stored) > 4 && bytes.HasPrefix(stored, gzipMagic):
		return objects.HeapPerOpaqueByte * int64(binary.LittleEndian.Uint32(stored[len(stored)-4:]))
	default:
		return objects.HeapPerOpaqueByte * likelyCompression * record.Size
	}
}
