package harness

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/rest"
)

// spy notes a failure, and does not pass it on.
type spy struct {
	testing.TB
	failed  bool
	cleanup func()
}

func (s *spy) Errorf(string, ...any)  { s.failed = true }
func (s *spy) FailNow()               { s.failed = true }
func (s *spy) Cleanup(cleanup func()) { s.cleanup = cleanup }

func TestAMisspeltMetricFailsTheTest(t *testing.T) {
	const series = "# TYPE reads counter\nreads{kind=\"a\"} 1\nreads{kind=\"b\"} 2\nreads_failed 0\n"
	for name, test := range map[string]struct {
		metric    string
		fragments []string
		want      float64
		fails     bool
	}{
		"every series of a name": {metric: "reads", want: 3},
		"those with a label":     {metric: "reads", fragments: []string{`kind="b"`}, want: 2},
		"a series that is zero":  {metric: "reads_failed"},
		"a misspelt name":        {metric: "read", fails: true},
		"a misspelt label":       {metric: "reads", fragments: []string{`kinds="b"`}, fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			var counted atomic.Bool
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if counted.Load() {
					_, _ = io.WriteString(w, series)
				}
			}))
			defer server.Close()
			client, strict, late := NewClient(t, &rest.Config{Host: server.URL}), &spy{TB: t}, &spy{TB: t}

			read := client.For(late).LateMetric(test.metric, test.fragments...)
			assert.Zero(t, read())
			counted.Store(true)
			assert.InDelta(t, test.want, read(), 0)
			late.cleanup()
			assert.Equal(t, test.fails, late.failed, "whether LateMetric failed")

			assert.InDelta(t, test.want, client.For(strict).Metric(test.metric, test.fragments...), 0)
			assert.Equal(t, test.fails, strict.failed, "whether Metric failed")
		})
	}
}
