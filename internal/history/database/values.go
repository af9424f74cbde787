package database

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"strconv"
	"strings"
	"time"
)

// Time is in microseconds since 1970.
type Time int64

// TimeOf converts one.
func TimeOf(t time.Time) Time { return Time(t.UnixMicro()) }

// Go undoes TimeOf.
func (t Time) Go() time.Time { return time.UnixMicro(int64(t)).UTC() }

func (t Time) String() string { return t.Go().Format(time.RFC3339) }

// ID names an activity. It is about the Time at which that was stored, so it tells nothing of other tenants' activity.
type ID int64

const idBase, idLength = 36, 10

func (id ID) String() string { return strconv.FormatInt(int64(id), idBase) }

// ParseID undoes String.
func ParseID(text string) (ID, bool) {
	id, err := strconv.ParseInt(text, idBase, 64)
	return ID(id), err == nil && len(text) >= idLength && id > 0
}

// objectOf stands for a key in an index.
func objectOf(key string) int64 {
	sum := sha256.Sum256([]byte(key))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// maxText is longer than the name of any object but a role or a binding.
const maxText = 320

// Text makes what a user sent fit a column. PostgreSQL would refuse a NUL or bad UTF-8, and with it every tenant's entries.
func Text(sent string) string {
	if len(sent) > maxText {
		sent = sent[:maxText] + "..."
	}
	return strings.ReplaceAll(strings.ToValidUTF8(sent, "\uFFFD"), "\x00", "\uFFFD")
}

// asJSON takes a type that always encodes.
func asJSON[T any](value T) string {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false) // That would make six bytes of one.
	_ = encoder.Encode(value)
	return encoded.String()
}

// fromJSON scans a column into a value.
type fromJSON[T any] struct{ into *T }

func (j fromJSON[T]) Scan(column any) error {
	text, _ := column.(string)
	return json.Unmarshal([]byte(text), j.into)
}
