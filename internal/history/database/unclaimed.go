package database

import "time"

// One replica records a change, and another may have made it. Until that one has written the entry, the change is unclaimed.

// Unclaimed is a change, and the entry that it gets if nobody claims it.
type Unclaimed struct {
	Key   string
	Entry Entry
}

// AddUnclaimed takes changes that this transaction adds.
func (tx *Tx) AddUnclaimed(changes []Unclaimed, now time.Time) error {
	_, err := execEach(tx, `INSERT INTO unclaimed (revision, object, noticed, entry) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`, changes,
		func(u Unclaimed) []any { return []any{u.Entry.Revision, objectOf(u.Key), TimeOf(now), asJSON(u.Entry)} })
	return err
}

// Claim takes the revisions of changes that an earlier transaction has added.
func (tx *Tx) Claim(revisions []int64) error {
	_, err := execEach(tx, `DELETE FROM unclaimed WHERE revision = $1`, revisions, func(revision int64) []any { return []any{revision} })
	return err
}

// TakeUnclaimed removes some of those that were noticed before a time, and returns their entries.
func (tx *Tx) TakeUnclaimed(before time.Time) ([]*Entry, error) {
	return scan(tx.ctx, tx.tx, func(e **Entry) []any { return []any{fromJSON[*Entry]{into: e}} },
		`DELETE FROM unclaimed WHERE revision IN (SELECT revision FROM unclaimed WHERE noticed < $1 ORDER BY revision LIMIT 2000) RETURNING entry`, TimeOf(before))
}
