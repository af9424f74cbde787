package mirror

import (
	"bytes"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

// What may not be dropped is mostly the same in every project: its Project, its namespaces, its owner's binding.
// Once those take much memory, each is kept compressed, with earlier values of its kind as the dictionary.

const (
	// Packing begins once the mirror has been given this fraction of its budget in such values.
	packAfterOneIn = 64
	// A value outside these sizes would gain little, or cost every reader too much.
	minPacked, maxPacked = 64, 4 << 10
	maxSamples           = 8
)

// packer belongs to whichever of a load and the watch is running.
type packer struct {
	seen    int64
	scratch []byte
	kinds   map[packedKind]*samples
}

type packedKind struct {
	collection  string
	isInProject bool
}

// samples are values that the earlier ones did not help with.
type samples struct {
	count      int
	text       []byte
	dictionary *s2.Dict
	forms      map[Hints]*form
}

func (s *samples) add(value []byte) {
	s.count, s.text = s.count+1, slices.Concat(s.text, value)
	s.dictionary, s.forms = s2.MakeDict(s.text, nil), map[Hints]*form{}
}

func (s *samples) formWith(hints Hints) *form {
	if s.forms[hints] == nil {
		s.forms[hints] = &form{dictionary: s.dictionary, hints: hints}
	}
	return s.forms[hints]
}

// packed takes a new record that holds its value, and may change it.
func (m *Mirror) packed(at keys.Location, record *Record) *Record {
	if m.MayDrop == nil || m.MayDrop(at) || record.Size < minPacked || record.Size > maxPacked {
		return record
	}
	p := &m.packer
	p.seen += record.Size
	if p.seen < m.Bytes/packAfterOneIn {
		return record
	}
	known := p.samplesFor(at, record.value)
	p.scratch = known.dictionary.Encode(p.scratch, record.value)
	if len(p.scratch) > len(record.value)/2 && known.count < maxSamples {
		known.add(record.value)
	} else if len(p.scratch) < len(record.value) {
		record.value, record.form = bytes.Clone(p.scratch), known.formWith(m.hintsOf(record))
	}
	return record
}

func (p *packer) samplesFor(at keys.Location, first []byte) *samples {
	kind := packedKind{collection: at.Collection, isInProject: at.Scope().IsProject()}
	if p.kinds == nil {
		p.kinds = map[packedKind]*samples{}
	}
	if p.kinds[kind] == nil {
		p.kinds[kind] = &samples{}
		p.kinds[kind].add(first)
	}
	return p.kinds[kind]
}
