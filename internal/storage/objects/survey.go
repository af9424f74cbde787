package objects

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// NoKey stands for the key of a value that is not encrypted.
const NoKey = "none"

// Stored says how one object is stored.
type Stored struct {
	At       keys.Location
	Revision int64
	// Key names the encryption provider and its key, such as "aescbc/old".
	Key string
	// KeyIsStale is true if a write would use another.
	KeyIsStale bool
	// Version is that of the API, such as "v1". It is empty if the object cannot be read.
	Version string
}

// Survey yields how each object under a prefix is stored, with every write that came before the call.
// The prefix must lie in one collection. If wanted is not nil, it picks among the keys.
func (s Source) Survey(ctx context.Context, prefix string, wanted func(keys.Location) bool) iter.Seq2[Stored, error] {
	return func(yield func(Stored, error) bool) {
		if _, err := s.Mirror.CatchUp(ctx); err != nil {
			yield(Stored{}, err)
			return
		}
		records, revision := s.Mirror.List(mirror.Prefix(prefix))
		if wanted != nil {
			records = slices.DeleteFunc(records, func(record *mirror.Record) bool { return !wanted(s.Mirror.Root.Parse(record.Key)) })
		}
		for record, err := range s.Mirror.SnapshotOf(ctx, records, revision).Records {
			if err := cmp.Or(err, ctx.Err()); err != nil {
				yield(Stored{}, err)
				return
			}
			request.Yield(ctx)
			if !yield(s.describe(ctx, s.Mirror.Root.Parse(record.Key), record), nil) {
				return
			}
		}
	}
}

func (s Source) describe(ctx context.Context, at keys.Location, record *mirror.Record) Stored {
	stored := record.Value()
	described := Stored{At: at, Revision: record.Revision, Key: KeyOf(stored)}
	plain, isStale, err := s.TransformerOf(at.Resource).TransformFromStorage(ctx, stored, value.DefaultContext(record.Key))
	if err == nil {
		described.KeyIsStale, described.Version = isStale, versionOf(plain)
	}
	return described
}

// KeyOf names the key of a stored value. It reads upstream's prefix, which is k8s:enc:PROVIDER:VERSION:NAME: .
func KeyOf(stored []byte) string {
	rest, hasKey := bytes.CutPrefix(stored, encryptedPrefix)
	if !hasKey {
		return NoKey
	}
	const maxPrefix = 512
	parts := strings.SplitN(string(rest[:min(len(rest), maxPrefix)]), ":", 4)
	if len(parts) < 4 {
		return "unknown"
	}
	return parts[0] + "/" + parts[2]
}

func versionOf(plain []byte) string {
	var object metav1.PartialObjectMetadata
	_, kind, err := asStored.Decode(plain, nil, &object)
	switch {
	case err != nil:
		return ""
	case kind != nil && kind.Version != "":
		return kind.Version
	default:
		return object.GroupVersionKind().Version
	}
}
