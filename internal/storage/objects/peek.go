package objects

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

// These look at stored bytes to rule an object out without decoding it.
// For a value that is encrypted or in another encoding, the answer is always yes.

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
	stored := record.Value()
	return mayContain(stored, text)
}

// What the mirror remembers of a value that it drops or packs, so that a search need not read it again.
const (
	hintOwnedOrDeleting mirror.Hints = 1 << iota
	hintProtected
	hintEncrypted
)

// HintsOf is for the mirror.
func HintsOf(stored []byte) (hints mirror.Hints) {
	if mayBeOwnedOrDeleting(stored) {
		hints |= hintOwnedOrDeleting
	}
	if mayBeProtected(stored) {
		hints |= hintProtected
	}
	if isEncrypted(stored) {
		hints |= hintEncrypted
	}
	return hints
}

// peek goes by the hint that the same question left, if the record has any, and otherwise asks the value.
func peek(record *mirror.Record, ask func(stored []byte) bool, hint mirror.Hints) bool {
	if hints, hasHints := record.Hints(); hasHints {
		return hints&hint != 0
	}
	return ask(record.Value())
}

func isEncrypted(stored []byte) bool { return bytes.HasPrefix(stored, encryptedPrefix) }

// MayBeProtected reports false only for an object that lacks the annotation.
func MayBeProtected(record *mirror.Record) bool { return peek(record, mayBeProtected, hintProtected) }

var protectAnnotation = []byte(tenants.ProtectAnnotation)

func mayBeProtected(stored []byte) bool {
	if bytes.HasPrefix(stored, protobufPrefix) {
		return bytes.Contains(stored, protectAnnotation) // Protobuf stores text as it is too.
	}
	return mayContain(stored, protectAnnotation)
}

func mayContain(stored, text []byte) bool {
	return !bytes.HasPrefix(stored, []byte("{")) || bytes.Contains(stored, text)
}

// MayBeOwnedOrDeleting reports false only for an object that has no ownerReferences and no deletionTimestamp.
func MayBeOwnedOrDeleting(record *mirror.Record) bool {
	return peek(record, mayBeOwnedOrDeleting, hintOwnedOrDeleting)
}

func mayBeOwnedOrDeleting(stored []byte) bool {
	envelope, isProtobuf := bytes.CutPrefix(stored, protobufPrefix)
	if !isProtobuf {
		return mayContain(stored, []byte(`"ownerReferences"`)) || mayContain(stored, []byte(`"deletionTimestamp"`))
	}
	metadata := protobufField(protobufField(envelope, envelopeRaw), objectMetadata)
	return metadata == nil || protobufField(metadata, metaOwnerReferences) != nil || protobufField(metadata, metaDeletionTimestamp) != nil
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
