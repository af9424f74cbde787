package objects

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

var encryptedPrefix = []byte("k8s:enc:")

// CheckEncryption fails if a resource has encrypted objects, and the configuration does not name it. Its flag or its
// entry has most likely been lost, and new objects would be stored in clear. The mirror must have loaded.
//
// Of a collection's values that the mirror has yet to measure, it reads only the newest. So call it again once there are none.
func (s Source) CheckEncryption(ctx context.Context) error {
	for _, resource := range s.Mirror.Resources() {
		prefix := s.Mirror.Root.Collection(resource)
		if isOneResource := s.Mirror.Root.Parse(prefix).Resource == resource; isOneResource && s.hasEntryFor(ctx, resource) {
			continue
		}
		records, err := s.sampleOf(ctx, prefix)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrMayPass, err)
		}
		for _, record := range records {
			if !peek(record, isEncrypted, hintEncrypted) {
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

func (s Source) sampleOf(ctx context.Context, collection string) ([]*mirror.Record, error) {
	records, revision := s.Mirror.List(mirror.Prefix(collection))
	var newest *mirror.Record
	records = slices.DeleteFunc(records, func(record *mirror.Record) bool {
		if !record.IsMeasured() && (newest == nil || record.Revision > newest.Revision) {
			newest = record
		}
		return !record.IsMeasured()
	})
	if newest == nil {
		return records, nil
	}
	newest, err := s.Mirror.WithValue(ctx, newest, revision)
	return append(records, newest), err
}

// hasEntryFor tells from how a value with no key is refused. Upstream has no other way to ask.
func (s Source) hasEntryFor(ctx context.Context, resource schema.GroupResource) bool {
	_, _, withoutEntry := NoEncryption.TransformFromStorage(ctx, encryptedPrefix, value.DefaultContext(""))
	_, _, err := s.TransformerOf(resource).TransformFromStorage(ctx, encryptedPrefix, value.DefaultContext(""))
	return !errors.Is(err, withoutEntry)
}
