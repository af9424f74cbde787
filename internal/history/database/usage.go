package database

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Hour counts hours since 1970.
type Hour int64

// HourOf returns the one that a time is in.
func HourOf(t time.Time) Hour { return Hour(t.Unix() / 3600) }

// Start is in UTC.
func (h Hour) Start() time.Time { return time.Unix(int64(h)*3600, 0).UTC() }

// Metered is what a project has used in one hour.
type Metered struct {
	Hour Hour
	Plan string

	Requests, BytesSent, BytesWritten, CPUMicroseconds int64
	// LastStored is the bytes that it stored at Revision.
	MostStored, LastStored, Revision int64
}

const meteredColumns = "hour, plan, requests, bytes_sent, bytes_written, cpu_microseconds, most_stored, last_stored, revision"

func (m *Metered) columns() []any {
	return []any{&m.Hour, &m.Plan, &m.Requests, &m.BytesSent, &m.BytesWritten, &m.CPUMicroseconds, &m.MostStored, &m.LastStored, &m.Revision}
}

// Reading is something to add to a project's hour.
type Reading struct {
	Project Tenant
	Metered
}

// Batch is added whole, and only once. A process numbers its batches upwards, and sends each until it succeeds.
type Batch struct {
	Process  string
	Number   int64
	Readings []*Reading
}

// AddBatch may be called again after any error.
func (db *DB) AddBatch(ctx context.Context, batch Batch) error {
	return db.Write(ctx, func(tx *Tx) error {
		isNew, err := scan(tx.ctx, tx.tx, one[int64], `INSERT INTO metered_batches AS b VALUES ($1, $2, $3)
			ON CONFLICT (process) DO UPDATE SET batch = excluded.batch, hour = excluded.hour WHERE b.batch < excluded.batch RETURNING batch`,
			batch.Process, batch.Number, HourOf(time.Now()))
		if len(isNew) == 0 {
			return err
		}
		_, err = execEach(tx, `INSERT INTO metered_projects VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`, batch.Readings, func(r *Reading) []any {
			return []any{r.Project.UID, r.Project.Name, r.Project.Organization, r.Project.OrganizationName}
		})
		if err != nil {
			return err
		}
		_, err = execEach(tx, `INSERT INTO metered_hours AS h (project, `+meteredColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
			ON CONFLICT (project, hour) DO UPDATE SET
				requests = h.requests + excluded.requests, bytes_sent = h.bytes_sent + excluded.bytes_sent,
				bytes_written = h.bytes_written + excluded.bytes_written, cpu_microseconds = h.cpu_microseconds + excluded.cpu_microseconds,
				most_stored = CASE WHEN excluded.most_stored > h.most_stored THEN excluded.most_stored ELSE h.most_stored END,
				plan = CASE WHEN excluded.revision >= h.revision THEN excluded.plan ELSE h.plan END,
				last_stored = CASE WHEN excluded.revision >= h.revision THEN excluded.last_stored ELSE h.last_stored END,
				revision = CASE WHEN excluded.revision >= h.revision THEN excluded.revision ELSE h.revision END`,
			batch.Readings, func(r *Reading) []any {
				return []any{r.Project.UID, r.Hour, r.Plan, r.Requests, r.BytesSent, r.BytesWritten, r.CPUMicroseconds, r.MostStored, r.LastStored, r.Revision}
			})
		return err
	})
}

// LastMetered returns a project's latest row, or nil.
func (db *DB) LastMetered(ctx context.Context, project types.UID) (*Metered, error) {
	return readFirst(ctx, db, (*Metered).columns, `SELECT `+meteredColumns+` FROM metered_hours WHERE project = $1 ORDER BY hour DESC LIMIT 1`, project)
}

// MeteredHours returns a project's rows before end, in order. They start with the one that says how things stood at first.
func (db *DB) MeteredHours(ctx context.Context, project types.UID, first, end Hour) ([]Metered, error) {
	return read(ctx, db, (*Metered).columns, `SELECT `+meteredColumns+` FROM metered_hours WHERE project = $1 AND hour < $3
		AND hour >= (SELECT COALESCE(MAX(hour), 0) FROM metered_hours WHERE project = $1 AND hour <= $2) ORDER BY hour`, project, first, end)
}

// MeteredProjects returns those that agree with every field that is set in only. They are sorted by organization and name, and come after a project.
func (db *DB) MeteredProjects(ctx context.Context, only, after Tenant, limit int) ([]Tenant, error) {
	query, args := `SELECT uid, name, organization, organization_name FROM metered_projects WHERE (organization_name, name, uid) > ($1, $2, $3)`,
		[]any{Text(after.OrganizationName), Text(after.Name), Text(string(after.UID))}
	for _, wanted := range [][2]string{
		{"uid", string(only.UID)}, {"name", only.Name}, {"organization", string(only.Organization)}, {"organization_name", only.OrganizationName},
	} {
		if column, value := wanted[0], wanted[1]; value != "" {
			args = append(args, Text(value))
			query += fmt.Sprintf(" AND %s = $%d", column, len(args))
		}
	}
	return read(ctx, db, func(t *Tenant) []any { return []any{&t.UID, &t.Name, &t.Organization, &t.OrganizationName} },
		query+` ORDER BY organization_name, name, uid LIMIT `+strconv.Itoa(limit), args...)
}

// DropMetered lets some of the hours before one go, and reports whether it found any. It keeps a row that later hours still rest on.
func (db *DB) DropMetered(ctx context.Context, before Hour) (found bool, _ error) {
	err := db.Write(ctx, func(tx *Tx) error {
		projects, err := scan(tx.ctx, tx.tx, one[string], `DELETE FROM metered_hours WHERE (project, hour) IN (
			SELECT project, hour FROM metered_hours AS old WHERE hour < $1 AND (last_stored = 0 OR
				EXISTS (SELECT 1 FROM metered_hours WHERE project = old.project AND hour > old.hour AND hour <= $1))
			ORDER BY hour LIMIT 1000) RETURNING project`, before)
		if err != nil {
			return err
		}
		found = len(projects) > 0
		_, err = execEach(tx, `DELETE FROM metered_projects WHERE uid = $1 AND NOT EXISTS (SELECT 1 FROM metered_hours WHERE project = $1)`,
			projects, func(uid string) []any { return []any{uid} })
		return cmp.Or(err, tx.exec(`DELETE FROM metered_batches WHERE hour < $1`, before))
	})
	return found, err
}
