package metering

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// A page ends after so many projects, or once so many rows have been read or lines made.
	pageProjects, pageRows = 500, 5000
	heapPerRow             = 1 << 10
)

// Report answers one page of a question, about the projects of the request's context.
func (m *Meter) Report(ctx context.Context, asked tenantplane.UsageReportSpec) (*tenantplane.UsageReport, error) {
	span, err := periodOf(asked, time.Now())
	if err != nil {
		return nil, err
	}
	only := database.Tenant{Name: asked.Project, OrganizationName: asked.Organization}
	if tenant := request.Tenant(ctx); tenant != nil {
		own := m.Of(tenant)
		only.OrganizationName = cmp.Or(only.OrganizationName, own.OrganizationName)
		if tenant.Scope.IsProject() {
			only.UID = own.UID
		} else {
			only.Organization = own.UID
		}
	}
	var after database.Tenant
	if asked.Continue == "" {
		m.catchUp(ctx)
	} else if place := strings.Split(asked.Continue, "/"); len(place) == 3 {
		after = database.Tenant{OrganizationName: place[0], Name: place[1], UID: types.UID(place[2])}
	} else {
		return nil, apierrors.NewBadRequest("spec.continue is not from an earlier page")
	}
	projects, err := m.DB.MeteredProjects(ctx, only, after, pageProjects)
	if err == nil && len(projects) == 0 && asked.Continue == "" {
		err = m.checkExists(ctx, asked)
	}
	if err != nil {
		return nil, err
	}

	asked.Since, asked.Until = metav1.NewTime(span.first.Start()), metav1.NewTime(span.end.Start())
	report, rows := &tenantplane.UsageReport{Spec: asked, Status: tenantplane.UsageReportStatus{Lines: []tenantplane.UsageLine{}}}, 0
	for i, project := range projects {
		lines, read, err := m.linesOf(ctx, project, span, asked.Hourly)
		if err := cmp.Or(err, request.Hold(ctx, heapPerRow*int64(len(lines)))); err != nil {
			return nil, err
		}
		report.Status.Lines, rows = append(report.Status.Lines, lines...), rows+read+len(lines)
		if rows >= pageRows || i == pageProjects-1 {
			report.Status.Continue = strings.Join([]string{project.OrganizationName, project.Name, string(project.UID)}, "/")
			break
		}
	}
	return report, nil
}

// checkExists keeps a mistyped name from getting an empty bill. It tells a tenant nothing of which others exist.
func (m *Meter) checkExists(ctx context.Context, asked tenantplane.UsageReportSpec) error {
	in := request.Scope(ctx)
	isKnown := func(s scope.Scope) bool {
		own := m.Directory.OrganizationIn(s)
		return m.Directory.Cached(s) != nil && (request.Tenant(ctx) == nil || s == in || scope.ForOrganization(own) == in)
	}
	switch {
	case asked.Project != "" && !isKnown(scope.ForProject(asked.Project)):
		return apistatus.Errorf(http.StatusNotFound, "no project named %q has been metered here", asked.Project)
	case asked.Project == "" && asked.Organization != "" && !isKnown(scope.ForOrganization(asked.Organization)):
		return apistatus.Errorf(http.StatusNotFound, "no organization named %q has been metered here", asked.Organization)
	default:
		return nil
	}
}

// period is the hours from first, and before end.
type period struct{ first, end database.Hour }

// periodOf leaves out the hours that have not begun, and those that are no longer kept.
func periodOf(asked tenantplane.UsageReportSpec, now time.Time) (period, error) {
	until := now.Add(time.Second)
	if !asked.Until.IsZero() && asked.Until.Time.Before(until) {
		until = asked.Until.Time
	}
	switch oldest := now.Add(-keptFor); {
	case asked.Since.IsZero():
		return period{}, apierrors.NewBadRequest("spec.since is required")
	case !asked.Since.Time.Before(until):
		return period{}, apierrors.NewBadRequest("the period must start before it ends, and before now")
	case asked.Since.Time.Before(oldest):
		return period{}, apierrors.NewBadRequest("usage is kept for 400 days, so the period may start at " + oldest.UTC().Format(time.RFC3339) + " or later")
	}
	return period{first: database.HourOf(asked.Since.Time), end: database.HourOf(until.Add(-time.Nanosecond)) + 1}, nil
}

func (m *Meter) linesOf(ctx context.Context, project database.Tenant, span period, isHourly bool) (_ []tenantplane.UsageLine, read int, _ error) {
	rows, err := m.DB.MeteredHours(ctx, project.UID, span.first, span.end)
	if len(rows) == 0 {
		return nil, 0, err
	}
	isDeleted := m.Live(project) == nil
	if isDeleted {
		// A kill may have lost the row in which it went to nothing.
		last, err := m.DB.LastMetered(ctx, project.UID)
		if last == nil {
			return nil, 0, err
		}
		span.end = min(span.end, last.Hour+1)
	}
	lines := sum(rows, span, isHourly)
	for i := range lines {
		line := &lines[i]
		line.Organization, line.OrganizationUID, line.Project, line.ProjectUID = project.OrganizationName, project.Organization, project.Name, project.UID
		line.Deleted = isDeleted
	}
	return lines, len(rows), nil
}

// sum takes rows in order, of which the first may be from before the period. In an hour with no row, things stay as they were.
func sum(rows []database.Metered, span period, isHourly bool) (lines []tenantplane.UsageLine) {
	var before database.Metered
	if rows[0].Hour < span.first {
		before, rows = rows[0], rows[1:]
	} else {
		span.first = rows[0].Hour
	}
	for hour := span.first; hour < span.end; hour++ {
		used := database.Metered{Plan: before.Plan, LastStored: before.LastStored}
		if len(rows) > 0 && rows[0].Hour == hour {
			used, rows = rows[0], rows[1:]
		} else if before.LastStored == 0 {
			continue
		}
		stored := max(before.LastStored, used.MostStored)
		before = used
		if isHourly || len(lines) == 0 || lines[len(lines)-1].Plan != used.Plan {
			lines = append(lines, tenantplane.UsageLine{Plan: used.Plan, Start: metav1.NewTime(hour.Start())})
		}
		line := &lines[len(lines)-1]
		line.End, line.PeakStoredBytes = metav1.NewTime((hour + 1).Start()), max(line.PeakStoredBytes, stored)
		line.Requests += used.Requests
		line.BytesSent += used.BytesSent
		line.BytesWritten += used.BytesWritten
		line.CPUMicroseconds += used.CPUMicroseconds
		line.StoredByteHours += stored
	}
	return lines
}
