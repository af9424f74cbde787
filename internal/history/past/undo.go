package past

import (
	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// undoing works out the versions at one revision, from the changes after it. Each change names the version that
// it replaced, so a change that is missing breaks a chain, and shows.
type undoing struct {
	revision int64
	versions map[string]*Version
	// latest has the last change to each key that existed then, or does now.
	latest map[string]latest
}

type latest struct {
	revision   int64
	isDeletion bool
}

// stored is the revision of the key's value, or zero if it has none.
func (l latest) stored() int64 {
	if l.isDeletion {
		return 0
	}
	return l.revision
}

// undo takes the changes in order.
func (u undoing) undo(c database.Change) error {
	switch last, isKnown := u.latest[c.Key]; {
	case isKnown && c.OldRevision != last.stored(), !isKnown && c.OldRevision > u.revision:
		return errIncomplete
	case !isKnown && c.OldRevision != 0:
		u.versions[c.Key] = &Version{Key: c.Key, Revision: c.OldRevision, ReplacedAt: c.Revision, IsLost: !c.HasOldValue}
	}
	u.latest[c.Key] = latest{revision: c.Revision, isDeletion: c.IsDeletion}
	if c.IsDeletion && u.versions[c.Key] == nil {
		delete(u.latest, c.Key) // A tenant can make and delete any number of keys.
	}
	return nil
}

// finish adds the versions that have not changed, and returns the records that had none.
func (u undoing) finish(now present) (newer []*mirror.Record, _ error) {
	for key, last := range u.latest {
		var stored int64
		if record := now.records[key]; record != nil {
			stored = record.Revision
		}
		if last.revision <= now.first && stored != last.stored() {
			return nil, errIncomplete
		}
	}
	for key, record := range now.records {
		switch {
		case u.versions[key] != nil:
		case record.Revision <= u.revision:
			u.versions[key] = &Version{Key: key, Revision: record.Revision, unchanged: record}
		case record.Created <= u.revision:
			return nil, errIncomplete
		default:
			newer = append(newer, record)
		}
	}
	return newer, nil
}
