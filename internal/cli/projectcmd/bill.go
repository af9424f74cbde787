package projectcmd

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/history/words"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// period is the flags that turn `usage` into a bill.
type period struct {
	since, until string
	isHourly     bool
}

func addPeriodFlags(command *cobra.Command) *period {
	asked := &period{}
	command.Flags().StringVar(&asked.since, "since", "", "Show what has been used since a month (2026-01), a day (2026-01-31), a time or an age (30d). Months and days are in UTC.")
	command.Flags().StringVar(&asked.until, "until", "", "Where the period ends, in the same forms. That month or day is not part of it. The default is now.")
	command.Flags().BoolVar(&asked.isHourly, "hourly", false, "With --since, show a line for each hour.")
	return asked
}

func (p period) spec(now time.Time) (spec tenantplane.UsageReportSpec, err error) {
	spec.Hourly = p.isHourly
	spec.Since.Time, err = parseBound(p.since, now)
	if err == nil && p.until != "" {
		spec.Until.Time, err = parseBound(p.until, now)
	}
	return spec, err
}

// parseBound takes the future too, so that a month can be asked for before it is over.
func parseBound(text string, now time.Time) (time.Time, error) {
	for _, layout := range []string{"2006-01", time.DateOnly, time.RFC3339} {
		if when, err := time.Parse(layout, strings.TrimSpace(text)); err == nil {
			return when, nil
		}
	}
	return words.ParseTime(text, now)
}

// report asks the organization about one of its projects, if it is named, since only that still knows a deleted one.
func (p *plugin) report(ctx context.Context, project string, spec tenantplane.UsageReportSpec) (*tenantplane.UsageReport, error) {
	in := p.parent()
	spec.Project = project
	switch {
	case p.organization != "", in.Scope.Type == scope.Organization:
		spec.Organization = in.Scope.Name
	case project != "":
		in = p.server.In(scope.ForProject(project))
	case p.current.IsProject():
		in, spec.Project = p.server.In(p.current), p.current.Name
	}
	// The platform comes first. It knows every tenant that has had the name, where a tenant's context knows only today's.
	report, err := readPages(ctx, p.server, spec)
	if (apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)) && in != p.server {
		report, err = readPages(ctx, in, spec)
	}
	if apierrors.IsForbidden(err) && in.Scope.Type != scope.Organization {
		return nil, fmt.Errorf("%w\nfor an organization's usage, that of its deleted projects included, add --organization NAME", err)
	}
	return report, err
}

func readPages(ctx context.Context, in *clients.Set, spec tenantplane.UsageReportSpec) (*tenantplane.UsageReport, error) {
	whole := &tenantplane.UsageReport{Status: tenantplane.UsageReportStatus{Lines: []tenantplane.UsageLine{}}}
	for {
		page, err := in.UsageReports.Create(ctx, &tenantplane.UsageReport{Spec: spec}, metav1.CreateOptions{})
		if err != nil {
			return nil, err
		}
		whole.Status.Lines = append(whole.Status.Lines, page.Status.Lines...)
		if spec.Continue == "" {
			whole.Spec = page.Spec
		}
		if page.Status.Continue == "" {
			return whole, nil
		}
		// Every page ends at the same hour.
		spec.Until, spec.Continue = whole.Spec.Until, page.Status.Continue
	}
}

func billAsTable(report *tenantplane.UsageReport) cli.Table {
	const minute = "2006-01-02T15:04Z"
	table := cli.Table{
		Header: []string{"ORGANIZATION", "PROJECT", "PLAN", "FROM", "TO", "REQUESTS", "SENT", "WRITTEN", "CPU", "MOST STORED"},
		Empty:  fmt.Sprintf("Nothing was used from %s to %s.", report.Spec.Since.UTC().Format(minute), report.Spec.Until.UTC().Format(minute)),
	}
	size := func(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
	for _, line := range report.Status.Lines {
		if line.Deleted {
			line.Project += " (deleted)"
		}
		table.Add(line.Organization, line.Project, cmp.Or(line.Plan, "-"), line.Start.UTC().Format(minute), line.End.UTC().Format(minute), fmt.Sprint(line.Requests),
			size(line.BytesSent), size(line.BytesWritten), fmt.Sprintf("%.3fs", float64(line.CPUMicroseconds)/1e6), size(line.PeakStoredBytes))
	}
	return table
}

// billAsCSV has the names that JSON has.
func billAsCSV(report *tenantplane.UsageReport) cli.Table {
	table := cli.Table{Header: []string{
		"organization", "project", "plan", "start", "end", "requests", "bytesSent", "bytesWritten", "cpuMicroseconds", "storedByteHours", "peakStoredBytes",
		"deleted", "organizationUID", "projectUID",
	}}
	for _, line := range report.Status.Lines {
		table.Add(cli.TextCell(line.Organization), cli.TextCell(line.Project), cli.TextCell(line.Plan), line.Start.UTC().Format(time.RFC3339), line.End.UTC().Format(time.RFC3339),
			fmt.Sprint(line.Requests), fmt.Sprint(line.BytesSent), fmt.Sprint(line.BytesWritten), fmt.Sprint(line.CPUMicroseconds),
			fmt.Sprint(line.StoredByteHours), fmt.Sprint(line.PeakStoredBytes),
			fmt.Sprint(line.Deleted), cli.TextCell(string(line.OrganizationUID)), cli.TextCell(string(line.ProjectUID)))
	}
	return table
}
