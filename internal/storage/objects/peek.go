package objects

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// These look at stored bytes to rule an object out without decoding it.
// For a value that is encrypted, not held, or in another encoding, the answer is always yes.

// The numbers of fields in Kubernetes' protobuf encoding.
const (
	envelopeRaw           = 2
	objectMetadata        = 1
	metaDeletionTimestamp = 9
	metaOwnerReferences   = 13
)

var protobufPrefix = []byte("k8s\x00")

// MayContain reports false only for a record that is plain JSON and lacks text.
func MayContain(record *mirror.Record, text []byte) bool {
	stored, _ := record.Held()
	return mayContain(stored, text)
}

// MayMention is MayContain for text that a user wrote, which protobuf stores as it is too.
func MayMention(record *mirror.Record, text []byte) bool {
	stored, _ := record.Held()
	if bytes.HasPrefix(stored, protobufPrefix) {
		return bytes.Contains(stored, text)
	}
	return mayContain(stored, text)
}

func mayContain(stored, text []byte) bool {
	return !bytes.HasPrefix(stored, []byte("{")) || bytes.Contains(stored, text)
}

// MayBeOwnedOrDeleting reports false only for an object that has no ownerReferences and no deletionTimestamp.
func MayBeOwnedOrDeleting(record *mirror.Record) bool {
	stored, _ := record.Held()
	return mayBeOwnedOrDeleting(stored)
}

func mayBeOwnedOrDeleting(stored []byte) bool {
	envelope, isProtobuf := bytes.CutPrefix(stored, protobufPrefix)
	if !isProtobuf {
		return mayContain(stored, []byte(`"ownerReferences"`)) || mayContain(stored, []byte(`"deletionTimestamp"`))
	}
	metadata := protobufField(protobufField(envelope, envelopeRaw), objectMetadata)
	return protobufField(metadata, metaOwnerReferences) != nil || protobufField(metadata, metaDeletionTimestamp) != nil
}

// protobufField returns the content of a message's first field with a number, or nil.
func protobufField(message []byte, number protowire.Number) []byte {
	for len(message) > 0 {
		found, _, length := protowire.ConsumeField(message)
		if length < 0 {
			return nil
		}
		if found == number {
			content, _ := protowire.ConsumeBytes(message[protowire.SizeTag(found):length])
			return content
		}
		message = message[length:]
	}
	return nil
}
