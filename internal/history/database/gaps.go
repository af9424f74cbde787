package database

import (
	"context"
)

// Gap is the changes after one write and up to another, which were never recorded.
type Gap struct{ After, Last Mark }

// IsStart is true for what came before history began.
func (g Gap) IsStart() bool { return g.After.Revision == 0 }

// Gaps returns all of them, the latest first.
func (db *DB) Gaps(ctx context.Context) ([]Gap, error) {
	return read(ctx, db, func(g *Gap) []any { return []any{&g.After.Revision, &g.After.Time, &g.Last.Revision, &g.Last.Time} },
		`SELECT after_revision, since, last_revision, until FROM gaps ORDER BY until DESC`)
}

// SkipTo gives up on the changes from the State's revision up to a write.
func (tx *Tx) SkipTo(last Mark) error {
	after := Mark{Revision: tx.Revision, Time: tx.Time}
	tx.Revision, tx.Time, tx.Witness = last.Revision, max(tx.Time, last.Time), Witness{Revision: last.Revision}
	return tx.exec(`INSERT INTO gaps (after_revision, since, last_revision, until) VALUES ($1, $2, $3, $4)`, after.Revision, after.Time, tx.Revision, tx.Time)
}

// Rewind drops what is known of the revisions after one, which a restored etcd will give out again. Their activity stays.
func (tx *Tx) Rewind(revision int64) error {
	if tx.Revision <= revision {
		return nil
	}
	tx.Revision, tx.Witness = revision, Witness{Revision: revision}
	for _, statement := range []string{
		`UPDATE tenants SET bytes = bytes - (SELECT COALESCE(SUM(size), 0) FROM changes WHERE tenant = tenants.uid AND revision > $1)`,
		`DELETE FROM changes WHERE revision > $1`,
		`DELETE FROM unclaimed WHERE revision > $1`,
		`UPDATE activities SET revision = 0, last_revision = 0 WHERE revision - 1 > $1 OR last_revision > $1`,
		`UPDATE tenants SET floor_revision = $1 WHERE floor_revision > $1`,
		`UPDATE tenants SET ending_revision = 0 WHERE ending_revision > $1`,
		`UPDATE tenants SET deleted_revision = 0 WHERE deleted_revision > $1`,
		`UPDATE tenants SET revived_revision = 0 WHERE revived_revision > $1`,
		`UPDATE gaps SET last_revision = $1 WHERE last_revision > $1`,
		`UPDATE gaps SET after_revision = $1 WHERE after_revision > $1`,
	} {
		if err := tx.exec(statement, revision); err != nil {
			return err
		}
	}
	// Their moments were worked out in the past that has been lost.
	return tx.exec(`DELETE FROM restores WHERE NOT is_finished`)
}
