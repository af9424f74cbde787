package database

import (
	"cmp"
	"context"
	"iter"
	"math"
	"strconv"

	"k8s.io/apimachinery/pkg/types"
)

// rowBytes is about what a change takes beside its key and its value, with its indexes.
const rowBytes = 200

// Change is one write to one key.
type Change struct {
	Revision int64
	Key      string
	// It was made between these two. They are equal if a replica heard of it at once.
	Earliest, Time Time
	IsDeletion     bool
	// OldRevision is that of the value which it replaced, or zero for a creation.
	OldRevision int64
	// HasOldValue is false for a creation, and for a value that has been erased or could not be kept.
	HasOldValue bool
	// Size counts toward its tenant's limit.
	Size int64

	// These are set only in one that is being added.
	Tenant   Tenant
	OldValue []byte
	Sealing  string
	Event    Event
	// IsQuiet is true if it needs no entry, as a change to a suspension does not.
	IsQuiet bool

	object int64
}

const changeColumns = `revision, object, key, earliest, time, is_deletion, old_revision, old_value IS NOT NULL, size`

func (c *Change) columns() []any {
	return []any{&c.Revision, &c.object, &c.Key, &c.Earliest, &c.Time, &c.IsDeletion, &c.OldRevision, &c.HasOldValue, &c.Size}
}

func sizeOf(key string, value []byte) int64 { return int64(rowBytes + len(key) + len(value)) }

// orNull is needed because a driver may store a nil slice as an empty value.
func orNull(value []byte) any {
	if value == nil {
		return nil
	}
	return value
}

// AddChanges takes changes in order, all after the State's revision. It leaves that to the caller.
func (tx *Tx) AddChanges(changes []Change) error {
	for i := range changes {
		// The replicas' clocks differ, and a search by time needs an order.
		tx.lastChange, tx.Witness = max(tx.lastChange, changes[i].Time), Witness{Revision: changes[i].Revision, object: objectOf(changes[i].Key)}
		if changes[i].Earliest == changes[i].Time {
			changes[i].Earliest = tx.lastChange
		}
		changes[i].Earliest, changes[i].Time = max(changes[i].Earliest, tx.Time), tx.lastChange
	}
	added, err := execEach(tx, `INSERT INTO changes (tenant, revision, object, earliest, time, is_deletion, old_revision, size, sealing, key, old_value)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT DO NOTHING`, changes, func(c Change) []any {
		return []any{
			string(c.Tenant.UID), c.Revision, objectOf(c.Key), int64(c.Earliest), int64(c.Time), c.IsDeletion, c.OldRevision,
			sizeOf(c.Key, c.OldValue), c.Sealing, []byte(c.Key), orNull(c.OldValue),
		}
	})
	if err != nil {
		return err
	}
	bytes := map[Tenant]int64{}
	for i, c := range changes {
		if added[i] {
			bytes[c.Tenant] += sizeOf(c.Key, c.OldValue)
		}
	}
	if err := tx.addBytes(bytes); err != nil {
		return err
	}
	for _, c := range changes {
		if err := tx.addEvent(c); err != nil {
			return err
		}
	}
	return nil
}

const changesPage = 2000

// Changes yields, in order and with no values, a tenant's changes after one revision and up to another.
func (db *DB) Changes(ctx context.Context, tenant types.UID, after, upTo int64) iter.Seq2[Change, error] {
	return inPages(changesPage, func(last Change) ([]Change, error) {
		if last.Revision == 0 {
			last = Change{Revision: after, object: math.MaxInt64}
		}
		return read(ctx, db, (*Change).columns, `SELECT `+changeColumns+` FROM changes
			WHERE tenant = $1 AND (revision, object) > ($2, $3) AND revision <= $4 ORDER BY revision, object LIMIT `+strconv.Itoa(changesPage),
			tenant, last.Revision, last.object, upTo)
	})
}

// NextChange returns a tenant's first change after a revision, or nil.
func (db *DB) NextChange(ctx context.Context, tenant types.UID, after int64) (*Change, error) {
	return readFirst(ctx, db, (*Change).columns, `SELECT `+changeColumns+` FROM changes WHERE tenant = $1 AND revision > $2 ORDER BY revision, object LIMIT 1`, tenant, after)
}

// ChangesOf yields, in order, a tenant's changes to one key after a revision.
func (db *DB) ChangesOf(ctx context.Context, tenant types.UID, key string, after int64) iter.Seq2[Change, error] {
	const page = 100
	return inPages(page, func(last Change) ([]Change, error) {
		// The || keeps a planner from walking all of the tenant's changes by the primary key.
		return read(ctx, db, (*Change).columns, `SELECT `+changeColumns+` FROM changes
			WHERE object = $1 AND revision > $2 AND tenant || '' = $3 AND key = $4 ORDER BY revision LIMIT `+strconv.Itoa(page),
			objectOf(key), max(after, last.Revision), tenant, []byte(key))
	})
}

// OldValue returns what the change to a key at a revision replaced, or nil if that is not kept.
func (db *DB) OldValue(ctx context.Context, tenant types.UID, key string, revision int64) ([]byte, error) {
	value, err := readFirst(ctx, db, one[[]byte], `SELECT old_value FROM changes WHERE tenant = $1 AND revision = $2 AND object = $3`, tenant, revision, objectOf(key))
	if value == nil {
		return nil, err
	}
	return *value, err
}

// RaiseFloor comes before a tenant's changes up to a mark are dropped, so that nobody rebuilds from those that are left.
func (tx *Tx) RaiseFloor(tenant types.UID, floor Mark) error {
	return tx.exec(`UPDATE tenants SET floor_revision = $2, floor_time = $3 WHERE uid = $1 AND floor_revision < $2`, tenant, floor.Revision, floor.Time)
}

// DropChanges deletes a tenant's changes up to a mark.
func (tx *Tx) DropChanges(tenant types.UID, upTo Mark) error {
	return cmp.Or(
		tx.RaiseFloor(tenant, upTo),
		tx.exec(`UPDATE tenants SET bytes = bytes - (SELECT COALESCE(SUM(size), 0) FROM changes WHERE tenant = $1 AND revision <= $2) WHERE uid = $1`, tenant, upTo.Revision),
		tx.exec(`DELETE FROM changes WHERE tenant = $1 AND revision <= $2`, tenant, upTo.Revision))
}

// ReplaceOldValues gives changes their OldValue, which is nil to erase one. It passes over those that have been erased or dropped meanwhile.
// Each must have its Tenant's UID.
func (tx *Tx) ReplaceOldValues(changes []Change) error {
	_, err := execEach(tx, `UPDATE tenants SET bytes = bytes + COALESCE((SELECT $4 - size FROM changes
		WHERE tenant = $1 AND revision = $2 AND object = $3 AND old_value IS NOT NULL), 0) WHERE uid = $1`, changes, func(c Change) []any {
		return []any{c.Tenant.UID, c.Revision, objectOf(c.Key), sizeOf(c.Key, c.OldValue)}
	})
	if err != nil {
		return err
	}
	_, err = execEach(tx, `UPDATE changes SET old_value = $4, sealing = $5, size = $6
		WHERE tenant = $1 AND revision = $2 AND object = $3 AND old_value IS NOT NULL`, changes, func(c Change) []any {
		return []any{c.Tenant.UID, c.Revision, objectOf(c.Key), orNull(c.OldValue), c.Sealing, sizeOf(c.Key, c.OldValue)}
	})
	return err
}

// Sealed is the old values of one resource that one key has encrypted, in all tenants.
type Sealed struct {
	Sealing string
	Count   int64
}

// Sealings reads every change, so it has as long as its context allows.
func (db *DB) Sealings(ctx context.Context) ([]Sealed, error) {
	if !db.isPrepared.Load() {
		return nil, ErrAway
	}
	return scan(ctx, db.readers, func(s *Sealed) []any { return []any{&s.Sealing, &s.Count} },
		`SELECT sealing, COUNT(*) FROM changes WHERE old_value IS NOT NULL GROUP BY sealing ORDER BY sealing`)
}

// AllChanges yields every tenant's, each with its Sealing and its Tenant's UID.
func (db *DB) AllChanges(ctx context.Context) iter.Seq2[Change, error] {
	return inPages(changesPage, func(last Change) ([]Change, error) {
		return read(ctx, db, func(c *Change) []any { return append(c.columns(), &c.Tenant.UID, &c.Sealing) }, `SELECT `+changeColumns+`, tenant, sealing FROM changes
			WHERE (tenant, revision, object) > ($1, $2, $3) ORDER BY tenant, revision, object LIMIT `+strconv.Itoa(changesPage),
			last.Tenant.UID, last.Revision, last.object)
	})
}
