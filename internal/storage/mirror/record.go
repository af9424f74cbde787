package mirror

import (
	"bytes"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/klauspost/compress/s2"
	"go.etcd.io/etcd/api/v3/mvccpb"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// shareFor bounds how long a decoded object can outlive the key that decrypted it, or the converter that made it.
const shareFor = 5 * time.Second

// Record is one version of one key. It is shared, and must not be changed.
type Record struct {
	Key string
	// Revision is the one that wrote this version, and Created the one that made the key.
	Revision, Created int64
	// Size is zero until the record is measured.
	Size int64

	value []byte // Nil if the mirror does not hold it.
	// shared is weak, so what requests have decoded is never part of the live heap for long.
	shared atomic.Pointer[weak.Pointer[shelf]]
	// form is nil for a value that is held as it is.
	form *form
}

// form says how a record holds its value. Records share these, since there are millions of records.
type form struct {
	// dictionary is set if the value is packed.
	dictionary *s2.Dict
	hints      Hints
}

// Hints are what the mirror remembers of a value that it has dropped or packed. Options.HintsOf gives the bits their meaning.
type Hints uint8

// everyHint is for a value that nobody has looked at.
const everyHint = ^Hints(0)

var unmeasuredForm = &form{hints: everyHint}

// bareForms has one for each value of Hints.
var bareForms = func() (forms [int(everyHint) + 1]form) {
	for hints := range forms {
		forms[hints].hints = Hints(hints)
	}
	return forms
}()

func newRecord(kv *mvccpb.KeyValue) *Record {
	return &Record{Key: string(kv.Key), Revision: kv.ModRevision, Created: kv.CreateRevision, Size: int64(len(kv.Value)), value: kv.Value}
}

// newUnmeasured takes a key that was read without its value.
func newUnmeasured(kv *mvccpb.KeyValue) *Record {
	return &Record{Key: string(kv.Key), Revision: kv.ModRevision, Created: kv.CreateRevision, form: unmeasuredForm}
}

func (m *Mirror) withoutValue(r *Record) *Record {
	return &Record{Key: r.Key, Revision: r.Revision, Created: r.Created, Size: r.Size, form: &bareForms[m.hintsOf(r)]}
}

func (m *Mirror) hintsOf(r *Record) Hints {
	if m.HintsOf == nil {
		return everyHint
	}
	return m.HintsOf(r.Value())
}

// IsHeld reports whether the value is in memory.
func (r *Record) IsHeld() bool { return r.value != nil || r.Size == 0 && r.IsMeasured() }

// Value returns the stored bytes, or nil unless they are held.
func (r *Record) Value() []byte {
	if r.form == nil || r.form.dictionary == nil {
		return r.value
	}
	unpacked, err := r.form.dictionary.Decode(nil, r.value)
	utilruntime.Must(err) // This process has packed it.
	return unpacked
}

// Hints returns false for a record that holds its value as it is, which is then as quick to look at.
func (r *Record) Hints() (Hints, bool) {
	if r.form == nil {
		return 0, false
	}
	return r.form.hints, true
}

// IsMeasured is false until the mirror has seen the value once.
func (r *Record) IsMeasured() bool { return r.form != unmeasuredForm }

// likelySize is for a caller that must make room for the value before it reads it.
func (r *Record) likelySize() int64 {
	const large = 256 << 10
	if !r.IsMeasured() {
		return large
	}
	return r.Size
}

// isVersion takes nil for a key that is empty.
func (r *Record) isVersion(other *Record) bool {
	return other != nil && r.Revision == other.Revision && r.Created == other.Created
}

// matches compares as much as the record knows.
func (r *Record) matches(kv *mvccpb.KeyValue) bool {
	return r.Revision == kv.ModRevision && r.Created == kv.CreateRevision && (!r.IsMeasured() || r.Size == int64(len(kv.Value))) &&
		(r.value == nil || bytes.Equal(r.Value(), kv.Value))
}

// shelf holds what has been made from one record.
type shelf struct {
	made  time.Time
	mu    sync.Mutex
	items map[any]any // From a key to the func() (T, error) that gives its result.
}

// Share returns what build makes of a record. Callers that ask with the same key at about
// the same time get the same result, from one call of build, and must not change it.
//
// A result is kept only until the next garbage collection, and a failure not at all.
func Share[T any](record *Record, key any, build func() (T, error)) (T, error) {
	s := record.shelf()
	s.mu.Lock()
	result, found := s.items[key].(func() (T, error))
	if !found {
		result = sync.OnceValues(build)
		s.items[key] = result
	}
	s.mu.Unlock()

	value, err := result()
	if err != nil && !found {
		s.mu.Lock()
		delete(s.items, key)
		s.mu.Unlock()
	}
	// A collection in the middle of a slow build would otherwise throw its result away.
	runtime.KeepAlive(s)
	return value, err
}

func (r *Record) shelf() *shelf {
	for {
		current := r.shared.Load()
		if current != nil {
			if s := current.Value(); s != nil && time.Since(s.made) < shareFor {
				return s
			}
		}
		s := &shelf{made: time.Now(), items: map[any]any{}}
		if r.shared.CompareAndSwap(current, new(weak.Make(s))) {
			return s
		}
	}
}
