package objects

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"io"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

var gzipMagic = []byte{0x1f, 0x8b}

// compressing gzips projects' own CRDs before they are encrypted. Those are large and seldom read,
// and a thousand projects that install one chart would each keep it in memory.
type compressing struct{ value.Transformer }

func withCompression(resource schema.GroupResource, next value.Transformer) value.Transformer {
	if resource != kinds.CRDs {
		return next
	}
	return compressing{Transformer: next}
}

// isProjectsCRD reads the key. The platform's CRDs stay as release 1 reads them.
func isProjectsCRD(key value.Context) bool {
	return bytes.Contains(key.AuthenticatedData(), []byte("/"+keys.OwnFolder+"/"))
}

func (c compressing) TransformToStorage(ctx context.Context, plain []byte, key value.Context) ([]byte, error) {
	if !isProjectsCRD(key) {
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
	if err != nil || !isProjectsCRD(key) {
		return decrypted, isStale, err
	}
	plain, err := Decompress(decrypted)
	return plain, isStale, err
}

// Decompress undoes gzip. Given the decrypted value of a project's own CRD, it returns JSON.
func Decompress(compressed []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

// plainSize reads gzip's last four bytes.
func plainSize(compressed []byte) int64 {
	return int64(binary.LittleEndian.Uint32(compressed[len(compressed)-4:]))
}

func isCompressed(stored []byte) bool { return len(stored) > 4 && bytes.HasPrefix(stored, gzipMagic) }
