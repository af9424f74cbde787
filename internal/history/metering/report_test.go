package metering

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/history/database"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

func TestHoursAreSummed(t *testing.T) {
	rows := []database.Metered{
		{Hour: 10, Plan: "free", Requests: 1, MostStored: 500, LastStored: 100},
		{Hour: 13, Plan: "free", Requests: 2, MostStored: 40, LastStored: 40},
		{Hour: 15, Plan: "team", Requests: 4, MostStored: 70},
	}
	for name, test := range map[string]struct {
		rows     []database.Metered
		span     period
		isHourly bool
		want     []string
	}{
		"a line for each plan":   {rows: rows, span: period{first: 0, end: 20}, want: []string{"10-15 free: 3, 840 of at most 500", "15-16 team: 4, 70 of at most 70"}},
		"a start between rows":   {rows: rows[:2], span: period{first: 12, end: 14}, want: []string{"12-14 free: 2, 200 of at most 100"}},
		"only idle hours":        {rows: rows[:1], span: period{first: 11, end: 13}, want: []string{"11-13 free: 0, 200 of at most 100"}},
		"by the hour":            {rows: rows[1:], span: period{first: 14, end: 17}, isHourly: true, want: []string{"14-15 free: 0, 40 of at most 40", "15-16 team: 4, 70 of at most 70"}},
		"after it had been gone": {rows: rows[2:], span: period{first: 16, end: 20}},
	} {
		var got []string
		for _, line := range sum(test.rows, test.span, test.isHourly) {
			got = append(got, fmt.Sprintf("%d-%d %s: %d, %d of at most %d",
				database.HourOf(line.Start.Time), database.HourOf(line.End.Time), line.Plan, line.Requests, line.StoredByteHours, line.PeakStoredBytes))
		}
		assert.Equal(t, test.want, got, name)
	}
}

func TestAPeriodIsWholeHoursThatHaveBegun(t *testing.T) {
	const base = database.Hour(500_000)
	at := func(hours float64) metav1.Time {
		return metav1.NewTime(base.Start().Add(time.Duration(hours * float64(time.Hour))))
	}
	for name, test := range map[string]struct {
		asked   tenantplane.UsageReportSpec
		want    period
		refusal string
	}{
		"whole hours":     {asked: tenantplane.UsageReportSpec{Since: at(1), Until: at(3)}, want: period{first: base + 1, end: base + 3}},
		"parts of hours":  {asked: tenantplane.UsageReportSpec{Since: at(1.5), Until: at(3.5)}, want: period{first: base + 1, end: base + 4}},
		"until now":       {asked: tenantplane.UsageReportSpec{Since: at(1)}, want: period{first: base + 1, end: base + 10}},
		"into the future": {asked: tenantplane.UsageReportSpec{Since: at(1), Until: at(99)}, want: period{first: base + 1, end: base + 10}},
		"backwards":       {asked: tenantplane.UsageReportSpec{Since: at(3), Until: at(1)}, refusal: "must start before it ends"},
		"no start":        {refusal: "spec.since is required"},
		"too long ago":    {asked: tenantplane.UsageReportSpec{Since: at(-9600)}, refusal: "kept for 400 days"},
	} {
		got, err := periodOf(test.asked, at(9.5).Time)
		if test.refusal != "" {
			require.ErrorContains(t, err, test.refusal, name)
		}
		assert.Equal(t, test.want, got, name)
	}
}
