package request_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apiserver/pkg/server/routine"

	"github.com/tenantplane/tenantplane/internal/request"
)

func TestCleanupWaitsForAWatchThatIsHandedOver(t *testing.T) {
	for name, test := range map[string]struct {
		query          string
		isKept, panics bool
		want           []string
	}{
		"a list":               {want: []string{"served", "inner returned", "inner cleanup", "outer returned", "outer cleanup"}},
		"a watch":              {query: "watch=true", want: []string{"inner returned", "outer returned", "served", "inner cleanup", "outer cleanup"}},
		"a watch that panics":  {query: "watch=true", panics: true, want: []string{"inner returned", "outer returned", "served", "inner cleanup", "outer cleanup"}},
		"a watch that is kept": {query: "watch=true", isKept: true, want: []string{"served", "inner returned", "inner cleanup", "outer returned", "outer cleanup"}},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			step := func(name string) request.Step {
				return request.Step{Serve: func(w http.ResponseWriter, req *http.Request, next request.Next) error {
					defer request.Finally(req.Context(), func() { got = append(got, name+" cleanup") })
					defer func() { got = append(got, name+" returned") }()
					return next(w, req)
				}}
			}
			serve := func() {
				got = append(got, "served")
				if test.panics {
					panic(http.ErrAbortHandler)
				}
			}
			likeUpstream := http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
				if task := routine.TaskFrom(req.Context()); task != nil {
					task.Func = serve
				} else {
					serve()
				}
			})
			chain := request.Chain(likeUpstream, request.Step{Wrap: request.HandOverWatches}, step("outer"),
				request.Step{When: func(*http.Request) bool { return test.isKept }, Serve: request.KeepWatch}, step("inner"))
			run := func() {
				chain.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/?"+test.query, nil))
			}
			if test.panics {
				assert.Panics(t, run)
			} else {
				run()
			}
			assert.Equal(t, test.want, got)
		})
	}
}
