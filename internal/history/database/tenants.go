package database

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Tenant is whose history something is. A later tenant of the same name has another UID, and so none of it.
type Tenant struct {
	UID  types.UID `json:"uid"`
	Name string    `json:"name"`
	// For an organization these are its own.
	Organization     types.UID `json:"organization"`
	OrganizationName string    `json:"organizationName"`
}

// IsProject is false for an organization.
func (t Tenant) IsProject() bool { return t.UID != t.Organization }

// Scope is where the tenant is served, while it lasts.
func (t Tenant) Scope() scope.Scope {
	if t.IsProject() {
		return scope.ForProject(t.Name)
	}
	return scope.ForOrganization(t.Name)
}

// Terms are what a tenant's limits come from.
type Terms struct {
	Labels             map[string]string `json:"labels,omitempty"`
	Annotations        map[string]string `json:"annotations,omitempty"`
	OrganizationLabels map[string]string `json:"organizationLabels,omitempty"`
}

// Account is what the database knows of a tenant that has any history.
type Account struct {
	Tenant
	// Bytes is the size of its changes.
	Bytes int64
	// Floor is the last change that has been let go.
	Floor Mark
	// Ending is the write that began its deletion, and Terms are from then.
	Ending Mark
	Terms  Terms
	// DeletedRevision is that of the end of its deletion.
	DeletedRevision int64

	revivedRevision int64
}

// Mark is a write, and its time.
type Mark struct {
	Revision int64
	Time     Time
}

// IsDeleted is false once it has been brought back.
func (a Account) IsDeleted() bool { return a.DeletedRevision > a.revivedRevision }

const selectAccounts = `SELECT uid, name, organization, organization_name, bytes, floor_revision, floor_time,
	ending_revision, ending_time, terms, deleted_revision, revived_revision FROM tenants `

func (a *Account) columns() []any {
	return []any{
		&a.UID, &a.Name, &a.Organization, &a.OrganizationName, &a.Bytes, &a.Floor.Revision, &a.Floor.Time,
		&a.Ending.Revision, &a.Ending.Time, fromJSON[Terms]{into: &a.Terms}, &a.DeletedRevision, &a.revivedRevision,
	}
}

// Account is empty for a tenant with no history.
func (db *DB) Account(ctx context.Context, tenant types.UID) (Account, error) {
	found, err := readFirst(ctx, db, (*Account).columns, selectAccounts+`WHERE uid = $1`, Text(string(tenant)))
	return ptr.Deref(found, Account{}), err
}

const accountsPage = 1000

// Accounts yields every tenant's.
func (db *DB) Accounts(ctx context.Context) iter.Seq2[Account, error] {
	return db.accounts(ctx, `TRUE`)
}

// AccountsIn yields an organization's own, and its projects'.
func (db *DB) AccountsIn(ctx context.Context, organization types.UID) iter.Seq2[Account, error] {
	return db.accounts(ctx, `organization = $2`, organization)
}

// DeletedProjects yields those of an organization.
func (db *DB) DeletedProjects(ctx context.Context, organization types.UID) iter.Seq2[Account, error] {
	return db.accounts(ctx, `deleted_revision > revived_revision AND organization = $2 AND uid <> organization`, organization)
}

// DeletedOrganizations yields all of them.
func (db *DB) DeletedOrganizations(ctx context.Context) iter.Seq2[Account, error] {
	return db.accounts(ctx, `deleted_revision > revived_revision AND uid = organization`)
}

func (db *DB) accounts(ctx context.Context, condition string, args ...any) iter.Seq2[Account, error] {
	return inPages(accountsPage, func(last Account) ([]Account, error) {
		return read(ctx, db, (*Account).columns, selectAccounts+`WHERE uid > $1 AND `+condition+` ORDER BY uid LIMIT `+strconv.Itoa(accountsPage),
			append([]any{last.UID}, args...)...)
	})
}

// inPages yields the rows of a query that takes the last row so far. A page that is not full is the last.
func inPages[T any](size int, pageAfter func(last T) ([]T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var last T
		for {
			page, err := pageAfter(last)
			if err != nil {
				yield(last, err)
				return
			}
			for _, last = range page {
				if !yield(last, nil) {
					return
				}
			}
			if len(page) < size {
				return
			}
		}
	}
}

// Holding is how many bytes of changes somebody has.
type Holding struct {
	UID   types.UID
	Bytes int64
}

func (h *Holding) columns() []any { return []any{&h.UID, &h.Bytes} }

// BytesIn adds up an organization's, and its projects'.
func (db *DB) BytesIn(ctx context.Context, organization types.UID) (int64, error) {
	sum, err := readFirst(ctx, db, one[int64], `SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM tenants WHERE organization = $1`, organization)
	return ptr.Deref(sum, 0), err
}

// HeaviestIn returns the tenant of an organization that has most, or nil.
func (db *DB) HeaviestIn(ctx context.Context, organization types.UID) (*Holding, error) {
	return readFirst(ctx, db, (*Holding).columns, `SELECT uid, bytes FROM tenants WHERE organization = $1 ORDER BY bytes DESC LIMIT 1`, organization)
}

// HeaviestOrganization returns the one that has most, or nil.
func (db *DB) HeaviestOrganization(ctx context.Context) (*Holding, error) {
	return readFirst(ctx, db, (*Holding).columns, `SELECT organization, CAST(SUM(bytes) AS BIGINT) FROM tenants GROUP BY organization ORDER BY 2 DESC LIMIT 1`)
}

// addBytes also gives each tenant its account.
func (tx *Tx) addBytes(bytes map[Tenant]int64) error {
	for tenant := range bytes {
		tx.hasAccount[tenant.UID] = true
	}
	_, err := execEach(tx, `INSERT INTO tenants (uid, name, organization, organization_name, bytes) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (uid) DO UPDATE SET bytes = tenants.bytes + excluded.bytes`,
		slices.Collect(maps.Keys(bytes)), func(t Tenant) []any { return []any{t.UID, t.Name, t.Organization, t.OrganizationName, bytes[t]} })
	return err
}

// Event is a step in a tenant's life. It has one of the three.
type Event struct {
	// Ending is set when its deletion begins.
	Ending               *Terms
	IsDeleted, IsCreated bool
}

func (tx *Tx) addEvent(c Change) error {
	switch {
	case c.Event.Ending != nil:
		return tx.exec(`UPDATE tenants SET ending_revision = $2, ending_time = $3, terms = $4 WHERE uid = $1`, c.Tenant.UID, c.Revision, c.Time, asJSON(c.Event.Ending))
	case c.Event.IsDeleted:
		return tx.exec(`UPDATE tenants SET deleted_revision = $2 WHERE uid = $1`, c.Tenant.UID, c.Revision)
	case c.Event.IsCreated:
		return tx.exec(`UPDATE tenants SET revived_revision = $2 WHERE uid = $1 AND deleted_revision > 0`, c.Tenant.UID, c.Revision)
	default:
		return nil
	}
}

// CloseAccount removes that of a tenant which has gone, if nothing is left in it.
func (tx *Tx) CloseAccount(tenant types.UID) error {
	return cmp.Or(
		tx.exec(`DELETE FROM tenants WHERE uid = $1 AND bytes = 0 AND NOT EXISTS (SELECT 1 FROM activities WHERE tenant = $1)`, tenant),
		tx.exec(`DELETE FROM restores WHERE tenant = $1 AND is_finished AND NOT EXISTS (SELECT 1 FROM tenants WHERE uid = $1)`, tenant))
}
