package database

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// MaxSpan is the longest that an entry goes on counting repeats.
const MaxSpan = time.Hour

// Entry is one activity. Its texts must have been through Text.
type Entry struct {
	// ID is zero until the entry has been stored.
	ID     ID     `json:"-"`
	Tenant Tenant `json:"tenant"`

	Time     Time  `json:"time"`
	LastTime Time  `json:"lastTime"`
	Count    int64 `json:"count"`
	// Revision is that of its first change or, if it changed nothing, the next one. LastRevision is then zero.
	Revision     int64 `json:"revision"`
	LastRevision int64 `json:"lastRevision"`

	Verb string `json:"verb"`
	// Actor is empty if it is not known.
	Actor     string `json:"actor,omitempty"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	// Deleted is the UID of the object whose deletion this began.
	Deleted types.UID `json:"deleted,omitempty"`
	Details Details   `json:"details"`
}

// Details are what nothing selects on.
type Details struct {
	Subresource  string                   `json:"subresource,omitempty"`
	Impersonator string                   `json:"impersonator,omitempty"`
	Provider     string                   `json:"provider,omitempty"`
	Client       string                   `json:"client,omitempty"`
	Restore      string                   `json:"restore,omitempty"`
	Paths        []string                 `json:"paths,omitempty"`
	Grant        *tenantplane.GrantChange `json:"grant,omitempty"`
	Cause        Cause                    `json:"cause,omitzero"`
	IsRefused    bool                     `json:"refused,omitempty"`
	IsSummary    bool                     `json:"summary,omitempty"`
}

// Cause is the object whose deletion led to an entry.
type Cause struct {
	Kind string    `json:"kind"`
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
}

const selectEntries = `SELECT tenant, id, organization, project, time, last_time, count, revision, last_revision, verb, actor, resource, namespace, name, details FROM activities `

// columns leave an organization's name empty.
func (e *Entry) columns() []any {
	return []any{
		&e.Tenant.UID, &e.ID, &e.Tenant.Organization, &e.Tenant.Name, &e.Time, &e.LastTime, &e.Count, &e.Revision, &e.LastRevision,
		&e.Verb, &e.Actor, &e.Resource, &e.Namespace, &e.Name, fromJSON[Details]{into: &e.Details},
	}
}

// PutEntries stores new entries, and gives each its ID, and brings the others' counts up to date. It is safe to repeat,
// even if nobody knows whether the last transaction committed.
func (tx *Tx) PutEntries(entries []*Entry, now time.Time) error {
	var known, fresh []*Entry
	for _, e := range entries {
		if e.ID != 0 {
			known = append(known, e)
		} else {
			fresh = append(fresh, e)
		}
	}
	updated, err := execEach(tx, `UPDATE activities SET last_time = $4, count = $5, last_revision = $6 WHERE tenant = $1 AND id = $2 AND time = $3`, known,
		func(e *Entry) []any { return []any{e.Tenant.UID, e.ID, e.Time, e.LastTime, e.Count, e.LastRevision} })
	if err != nil {
		return err
	}
	for i, e := range known {
		if !updated[i] {
			fresh = append(fresh, e)
		}
	}
	slices.SortStableFunc(fresh, func(a, b *Entry) int { return cmp.Compare(a.Revision, b.Revision) })
	accounts := map[Tenant]int64{}
	for _, e := range fresh {
		tx.lastActivity = max(tx.lastActivity+1, ID(TimeOf(now)))
		e.ID = tx.lastActivity
		if !tx.hasAccount[e.Tenant.UID] {
			accounts[e.Tenant] = 0
		}
	}
	_, err = execEach(tx, `INSERT INTO activities
		(tenant, id, organization, project, time, last_time, count, revision, last_revision, verb, actor, resource, namespace, name, deleted, details)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, NULLIF($15, ''), $16)`, fresh, func(e *Entry) []any {
		project := ""
		if e.Tenant.IsProject() {
			project = e.Tenant.Name
		}
		return []any{
			string(e.Tenant.UID), int64(e.ID), string(e.Tenant.Organization), project, int64(e.Time), int64(e.LastTime), e.Count, e.Revision, e.LastRevision,
			e.Verb, e.Actor, e.Resource, e.Namespace, e.Name, string(e.Deleted), asJSON(e.Details),
		}
	})
	if err != nil {
		return err
	}
	return tx.addBytes(accounts)
}

// Column is one that a Filter can name.
type Column string

// The columns.
const (
	Project   Column = "project"
	Verb      Column = "verb"
	Actor     Column = "actor"
	Resource  Column = "resource"
	Namespace Column = "namespace"
	Name      Column = "name"
)

// Filter keeps the entries that have a value, or those that do not.
type Filter struct {
	Column    Column
	Value     string
	IsNegated bool
}

// Query asks for a page of entries, the newest first.
type Query struct {
	// Tenant's projects are included, if it is an organization.
	Tenant Tenant
	// After and Before bound the IDs, unless they are zero.
	After, Before ID
	// Since, unless it is zero, keeps those that last happened then or later.
	Since   Time
	Filters []Filter
	Limit   int
}

// window is how many entries one query looks at, so that a filter which finds nothing still ends soon.
const window = 10_000

func (t Tenant) condition() string {
	if t.IsProject() {
		return `tenant = $1`
	}
	return `organization = $1`
}

// Entries also returns the Before of the next page, or zero after the last. A page may be short, or empty, and not be the last.
func (db *DB) Entries(ctx context.Context, q Query) (_ []Entry, next ID, _ error) {
	q.Before = cmp.Or(q.Before, math.MaxInt64)
	if q.Since != 0 {
		// An entry is stored after it first happens. The second span allows for the replicas' clocks.
		q.After = max(q.After, ID(TimeOf(q.Since.Go().Add(-2*MaxSpan))))
	}
	inRange := `WHERE ` + q.Tenant.condition() + ` AND id > $2 AND id < $3`
	if len(q.Filters) > 0 || q.Since != 0 {
		edge, err := readFirst(ctx, db, one[ID], fmt.Sprintf(`SELECT id FROM activities %s ORDER BY id DESC LIMIT 1 OFFSET %d`, inRange, window), q.Tenant.UID, q.After, q.Before)
		if err != nil {
			return nil, 0, err
		}
		if edge != nil {
			q.After, next = *edge, *edge+1
		}
	}

	var query strings.Builder
	query.WriteString(selectEntries + inRange + ` AND last_time >= $4`)
	args := []any{q.Tenant.UID, q.After, q.Before, q.Since, q.Limit + 1}
	for _, filter := range q.Filters {
		operator := "="
		if filter.IsNegated {
			operator = "<>"
		}
		args = append(args, Text(filter.Value))
		fmt.Fprintf(&query, ` AND %s %s $%d`, filter.Column, operator, len(args))
	}
	entries, err := read(ctx, db, (*Entry).columns, query.String()+` ORDER BY id DESC LIMIT $5`, args...)
	if len(entries) > q.Limit {
		return entries[:q.Limit], entries[q.Limit-1].ID, err
	}
	return entries, next, err
}

// Entry returns one of a tenant's or, for an organization, of its projects', or nil.
func (db *DB) Entry(ctx context.Context, tenant Tenant, id ID) (*Entry, error) {
	return readFirst(ctx, db, (*Entry).columns, selectEntries+`WHERE `+tenant.condition()+` AND id = $2`, tenant.UID, id)
}

// DeletionOf returns the entry of an entry's cause, or zero. It looks in the entry's tenant, and in one more.
func (db *DB) DeletionOf(ctx context.Context, e Entry, also types.UID) (ID, error) {
	id, err := readFirst(ctx, db, one[ID], `SELECT id FROM activities WHERE deleted = $1 AND tenant IN ($2, $3) AND revision < $4 ORDER BY revision DESC LIMIT 1`,
		e.Details.Cause.UID, e.Tenant.UID, also, e.Revision)
	return ptr.Deref(id, 0), err
}

// DeleterOf returns who first deleted an object after a revision, or nothing if that is not known.
func (db *DB) DeleterOf(ctx context.Context, tenant, object types.UID, after int64) (string, error) {
	actor, err := readFirst(ctx, db, one[string], `SELECT actor FROM activities WHERE deleted = $1 AND tenant = $2 AND revision > $3 ORDER BY revision LIMIT 1`, object, tenant, after)
	return ptr.Deref(actor, ""), err
}

// DropEntries deletes those of a tenant's that were stored before a time, a few at a time.
func (db *DB) DropEntries(ctx context.Context, tenant types.UID, before time.Time) error {
	for {
		oldest, err := read(ctx, db, one[ID], `SELECT id FROM activities WHERE tenant = $1 AND id < $2 ORDER BY id LIMIT 2000`, tenant, TimeOf(before))
		if len(oldest) == 0 {
			return err
		}
		err = db.Write(ctx, func(tx *Tx) error {
			return tx.exec(`DELETE FROM activities WHERE tenant = $1 AND id <= $2`, tenant, oldest[len(oldest)-1])
		})
		if err != nil {
			return err
		}
	}
}
