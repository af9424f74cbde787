package database

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/types"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// keptJobs is how many of a tenant's restores are remembered.
const keptJobs = 20

// Job is a restore, with all that a replica needs to go on with it.
type Job struct {
	Restore tenantplane.Restore `json:"restore"`
	Tenant  Tenant              `json:"tenant"`
	// Undeletes is true if it brings its tenant back.
	Undeletes bool                      `json:"undeletes,omitempty"`
	Requester authenticationv1.UserInfo `json:"requester"`
	// Impersonator and Client are for the activity that it makes.
	Impersonator string `json:"impersonator,omitempty"`
	Client       string `json:"client,omitempty"`
}

// IsFinished is true whether it has succeeded or failed.
func (j *Job) IsFinished() bool { return j.Restore.Status.Phase != tenantplane.RestoreRunning }

func (j *Job) columns() []any { return []any{fromJSON[Job]{into: j}} }

// ErrBusy means that a tenant has a job that has not finished.
var ErrBusy = errors.New("another restore is running there")

// AddJob drops the tenant's oldest, if it has too many.
func (tx *Tx) AddJob(job *Job, now Time) error {
	running, err := scan(tx.ctx, tx.tx, one[string], `SELECT name FROM restores WHERE tenant = $1 AND NOT is_finished`, job.Tenant.UID)
	if err != nil || len(running) > 0 {
		return cmp.Or(err, ErrBusy)
	}
	return cmp.Or(
		tx.exec(`INSERT INTO restores (tenant, name, organization, created, is_finished, job) VALUES ($1, $2, $3, $4, FALSE, $5)`,
			job.Tenant.UID, job.Restore.Name, job.Tenant.Organization, now, asJSON(job)),
		tx.exec(`DELETE FROM restores WHERE tenant = $1 AND name NOT IN
			(SELECT name FROM restores WHERE tenant = $1 ORDER BY created DESC LIMIT `+strconv.Itoa(keptJobs)+`)`, job.Tenant.UID))
}

// UpdateJob leaves one that has finished as it is.
func (db *DB) UpdateJob(ctx context.Context, job *Job) error {
	return db.Write(ctx, func(tx *Tx) error {
		return tx.exec(`UPDATE restores SET is_finished = $3, job = $4 WHERE tenant = $1 AND name = $2 AND NOT is_finished`,
			job.Tenant.UID, job.Restore.Name, job.IsFinished(), asJSON(job))
	})
}

// Jobs returns a tenant's, the newest first.
func (db *DB) Jobs(ctx context.Context, tenant types.UID) ([]Job, error) {
	return read(ctx, db, (*Job).columns, `SELECT job FROM restores WHERE tenant = $1 ORDER BY created DESC`, Text(string(tenant)))
}

// Job returns nil if the tenant has none of that name.
func (db *DB) Job(ctx context.Context, tenant types.UID, name string) (*Job, error) {
	return readFirst(ctx, db, (*Job).columns, `SELECT job FROM restores WHERE tenant = $1 AND name = $2`, tenant, Text(name))
}

// BusyOrganizations returns those with a job that has not finished.
func (db *DB) BusyOrganizations(ctx context.Context) ([]types.UID, error) {
	return read(ctx, db, one[types.UID], `SELECT DISTINCT organization FROM restores WHERE NOT is_finished`)
}

// NextJob returns the oldest of an organization's that has not finished, or nil.
func (db *DB) NextJob(ctx context.Context, organization types.UID) (*Job, error) {
	return readFirst(ctx, db, (*Job).columns, `SELECT job FROM restores WHERE NOT is_finished AND organization = $1 ORDER BY created LIMIT 1`, organization)
}
