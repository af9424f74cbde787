package harness

import (
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Metric sums the series of one name whose labels hold all the given fragments, such as `type="admit"`.
// It fails the test if there is no such series.
func (c *Client) Metric(name string, fragments ...string) float64 {
	c.t.Helper()
	sum, found := c.sumSeries(name, fragments)
	require.True(c.t, found, "there is no series %s%v; if it appears only later, use LateMetric", name, fragments)
	return sum
}

// LateMetric is for a metric with labels, which has no series until something is counted.
// The function that it returns reads the metric, and gives zero until then.
// The test fails at its end if no reading ever found a series, as none would for a misspelt name.
func (c *Client) LateMetric(name string, fragments ...string) (read func() float64) {
	c.t.Helper()
	everFound := false
	c.t.Cleanup(func() { assert.True(c.t, everFound, "no reading found a series %s%v", name, fragments) })
	return func() float64 {
		c.t.Helper()
		sum, found := c.sumSeries(name, fragments)
		everFound = everFound || found
		return sum
	}
}

func (c *Client) sumSeries(name string, fragments []string) (sum float64, found bool) {
	c.t.Helper()
	for line := range strings.Lines(c.Get("/metrics").Body) {
		if !strings.HasPrefix(line, name+" ") && !strings.HasPrefix(line, name+"{") ||
			slices.ContainsFunc(fragments, func(f string) bool { return !strings.Contains(line, f) }) {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
		require.NoError(c.t, err)
		sum, found = sum+value, true
	}
	return sum, found
}
