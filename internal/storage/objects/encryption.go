package objects

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"
)

var encryptedPrefix = []byte("k8s:enc:")

// CheckEncryption fails if a resource has encrypted objects, and the configuration does not name it. Its flag or its
// entry has most likely been lost, and new objects would be stored in clear. The mirror must have loaded.
func (s Source) CheckEncryption(ctx context.Context) error {
	for _, resource := range s.Mirror.Resources() {
		prefix := s.Mirror.Root.Collection(resource)
		if isOneResource := s.Mirror.Root.Parse(prefix).Resource == resource; isOneResource && s.hasEntryFor(ctx, resource) {
			continue
		}
		snapshot, err := s.everything(ctx, prefix)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrMayPass, err)
		}
		for record, err := range snapshot.Records {
			if err != nil {
				return fmt.Errorf("%w: %w", ErrMayPass, err)
			}
			if stored, _ := record.Held(); !bytes.HasPrefix(stored, encryptedPrefix) {
				continue
			}
			if at := s.Mirror.Root.Parse(record.Key); !s.hasEntryFor(ctx, at.Resource) {
				return fmt.Errorf("%s are encrypted in etcd, and --encryption-provider-config is missing or leaves them out: give it again; "+
					"to stop encrypting them, list them with the provider identity first, and run `apiserver migrate %[1]s`", at.Resource)
			}
		}
	}
	return nil
}

// hasEntryFor tells from how a value with no key is refused. Upstream has no other way to ask.
func (s Source) hasEntryFor(ctx context.Context, resource schema.GroupResource) bool {
	_, _, withoutEntry := NoEncryption.TransformFromStorage(ctx, encryptedPrefix, value.DefaultContext(""))
	_, _, err := s.TransformerOf(resource).TransformFromStorage(ctx, encryptedPrefix, value.DefaultContext(""))
	return !errors.Is(err, withoutEntry)
}
