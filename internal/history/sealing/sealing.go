// Package sealing keeps old values encrypted as the server's configuration says.
package sealing

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/storage/value"
	kmstypes "k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2/v2"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
)

// Sealer remembers which key each resource has now, so use one for one task, in one goroutine.
type Sealer struct {
	objects.Source
	current map[schema.GroupResource]string
}

// sealing says how an old value is stored. The database has it as three words.
type sealing struct {
	collection, resource schema.GroupResource
	key                  string
}

func (s sealing) String() string {
	return s.collection.String() + " " + s.resource.String() + " " + s.key
}

func parse(text string) sealing {
	collection, text, _ := strings.Cut(text, " ")
	resource, key, _ := strings.Cut(text, " ")
	return sealing{collection: schema.ParseGroupResource(collection), resource: schema.ParseGroupResource(resource), key: key}
}

// keyOf also tells apart the keys of one key service, which has one name for them all.
func keyOf(stored []byte) string {
	name := objects.KeyOf(stored)
	var envelope kmstypes.EncryptedObject
	if rest, isKMS := bytes.CutPrefix(stored, []byte("k8s:enc:kms:v2:"+strings.TrimPrefix(name, "kms/")+":")); isKMS && proto.Unmarshal(rest, &envelope) == nil {
		return name + "/" + database.Text(envelope.KeyID)
	}
	return name
}

// isStale reports whether a write would use another key.
func (s *Sealer) isStale(ctx context.Context, was sealing) (bool, error) {
	if _, isKnown := s.current[was.resource]; !isKnown {
		sample, err := s.TransformerOf(was.resource).TransformToStorage(ctx, []byte("{}"), value.DefaultContext(""))
		if err != nil {
			return false, err
		}
		if s.current == nil {
			s.current = map[schema.GroupResource]string{}
		}
		s.current[was.resource] = keyOf(sample)
	}
	return s.current[was.resource] != was.key, nil
}

// Keep gives a change its old value. One that etcd held in clear, from before its resource was encrypted, is encrypted first.
func (s *Sealer) Keep(ctx context.Context, change *database.Change, at keys.Location, stored []byte) error {
	was := sealing{collection: at.CollectionResource(), resource: at.Resource, key: keyOf(stored)}
	if was.key == objects.NoKey {
		if isStale, err := s.isStale(ctx, was); isStale || err != nil {
			return s.reseal(ctx, change, was, stored)
		}
	}
	change.OldValue, change.Sealing = stored, was.String()
	return nil
}

func (s *Sealer) reseal(ctx context.Context, change *database.Change, was sealing, stored []byte) error {
	transformer, bound := s.TransformerOf(was.resource), value.DefaultContext(change.Key)
	plain, _, err := transformer.TransformFromStorage(ctx, stored, bound)
	switch {
	case err != nil && was.key == objects.NoKey && was.resource != kinds.CRDs:
		plain = stored // The configuration no longer has the provider identity. Only CRDs are stored with more than encryption.
	case err != nil:
		return fmt.Errorf("%w: %w", errUnreadable, err)
	}
	sealed, err := transformer.TransformToStorage(ctx, plain, bound)
	if err != nil {
		return err
	}
	was.key = keyOf(sealed)
	change.OldValue, change.Sealing = sealed, was.String()
	return nil
}

var errUnreadable = errors.New("an old value cannot be decrypted")

// Census counts the old values by resource and by key.
func (s *Sealer) Census(ctx context.Context, db *database.DB) (counts []storage.Count, _ error) {
	all, err := db.Sealings(ctx)
	for _, sealed := range all {
		was := parse(sealed.Sealing)
		isStale, err := s.isStale(ctx, was)
		if err != nil {
			return nil, err
		}
		counts = append(counts, storage.Count{Resource: was.collection.String(), IsOldValues: true, Key: was.key, KeyIsStale: isStale, Objects: sealed.Count})
	}
	return counts, err
}

// Migrate gives the old values of one resource, or of one collection, the current key.
func (s *Sealer) Migrate(ctx context.Context, db *database.DB, resource schema.GroupResource) error {
	return s.rewrite(ctx, db, func(was sealing) bool { return was.resource == resource || was.collection == resource })
}

// EncryptClear encrypts the old values from before their resources were encrypted.
func (s *Sealer) EncryptClear(ctx context.Context, db *database.DB) error {
	return s.rewrite(ctx, db, func(was sealing) bool { return was.key == objects.NoKey })
}

// batchBytes keeps a transaction short.
const batchBytes = 4 << 20

func (s *Sealer) rewrite(ctx context.Context, db *database.DB, covers func(sealing) bool) error {
	due, err := s.findDue(ctx, db, covers)
	if len(due) == 0 {
		return err
	}
	var batch []database.Change
	var size int64
	store := func() error {
		defer func() { batch, size = nil, 0 }()
		return db.Write(ctx, func(tx *database.Tx) error { return tx.ReplaceOldValues(batch) })
	}
	for change, err := range db.AllChanges(ctx) {
		if err == nil && change.HasOldValue && due.Has(change.Sealing) {
			err = s.rewriteOne(ctx, db, &change)
			batch, size = append(batch, change), size+change.Size
		}
		if err == nil && size > batchBytes {
			err = store()
		}
		if err != nil {
			return err
		}
	}
	return cmp.Or(store(), db.GiveBack(ctx))
}

func (s *Sealer) findDue(ctx context.Context, db *database.DB, covers func(sealing) bool) (sets.Set[string], error) {
	all, err := db.Sealings(ctx)
	due := sets.New[string]()
	for _, sealed := range all {
		if was := parse(sealed.Sealing); covers(was) {
			isStale, err := s.isStale(ctx, was)
			if err != nil {
				return nil, err
			}
			if isStale {
				due.Insert(sealed.Sealing)
			}
		}
	}
	return due, err
}

// rewriteOne keeps a value whose key has gone as it is, since the key may come back. One in clear must not stay.
func (s *Sealer) rewriteOne(ctx context.Context, db *database.DB, change *database.Change) error {
	stored, err := db.OldValue(ctx, change.Tenant.UID, change.Key, change.Revision)
	if stored == nil {
		return err
	}
	was := parse(change.Sealing)
	err = s.reseal(ctx, change, was, stored)
	if !errors.Is(err, errUnreadable) {
		return err
	}
	if was.key != objects.NoKey {
		change.OldValue = stored
	}
	return nil
}
