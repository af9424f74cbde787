package gate

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestWhoPassesTheGate(t *testing.T) {
	const starting, platformOpen, serving, stale = 0, 1, 2, 3
	identify := authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		return &authenticator.Response{User: &user.DefaultInfo{Groups: strings.Fields(req.Header.Get("Authorization"))}}, true, nil
	})
	project := scope.ForProject("a")
	for name, test := range map[string]struct {
		token, request string
		in             scope.Scope
		passes         [4]bool // In each of the stages.
	}{
		"a tenant":                 {token: "alice", request: "GET /api/v1/secrets", in: project, passes: [4]bool{serving: true}},
		"a tenant's discovery":     {token: "alice", request: "GET /apis", in: project, passes: [4]bool{serving: true}},
		"an operator":              {token: user.SystemPrivilegedGroup, request: "GET /api/v1/secrets", passes: [4]bool{platformOpen: true, serving: true}},
		"an operator's metrics":    {token: user.SystemPrivilegedGroup, request: "GET /metrics", passes: [4]bool{true, true, true, true}},
		"metrics, through a grant": {token: "prometheus", request: "GET /metrics", passes: [4]bool{platformOpen: true, serving: true}},
		"a probe":                  {request: "GET /readyz", in: project, passes: [4]bool{true, true, true, true}},
		"the server's informers":   {token: "loopback", request: "GET /api/v1/secrets", passes: [4]bool{true, true, true, true}},
		"the server's controllers": {token: "loopback", request: "DELETE /api/v1/secrets", in: project, passes: [4]bool{true, true, true, false}},
	} {
		t.Run(name, func(t *testing.T) {
			for stage, passes := range test.passes {
				g := &Gate{Current: func() (context.Context, bool) { return t.Context(), stage != stale }, ServersToken: "loopback", Identify: identify}
				if stage > starting {
					g.OpenPlatform()
				}
				if stage > platformOpen {
					g.OpenTenants()
				}
				method, path, _ := strings.Cut(test.request, " ")
				req := httptest.NewRequestWithContext(scope.WithScope(t.Context(), cmp.Or(test.in, scope.ForPlatform())), method, path, nil)
				req.Header.Set("Authorization", "Bearer "+test.token)
				answer := httptest.NewRecorder()
				request.Chain(http.NotFoundHandler(), request.Step{Serve: request.Sources{}.Serve}, request.Step{Serve: g.Serve}).ServeHTTP(answer, req)
				assert.Equal(t, passes, answer.Code != http.StatusServiceUnavailable, "in stage %d", stage)
			}
		})
	}
}

func TestOnlyAFailureToCheckIsDoubt(t *testing.T) {
	invalid := errors.New("invalid bearer token")
	for name, test := range map[string]struct {
		err  error
		want bool
	}{
		"an unknown token":       {err: invalid},
		"a deleted account":      {err: apierrors.NewNotFound(kinds.ServiceAccounts, "robot")},
		"etcd timed out":         {err: apierrors.NewTimeoutError("", 0), want: true},
		"a webhook is down":      {err: &url.Error{Err: io.EOF}, want: true},
		"the lookup was cut off": {err: context.DeadlineExceeded, want: true},
		"an issuer is not known": {err: errors.New("oidc: authenticator not initialized"), want: true},
	} {
		assert.Equal(t, test.want, isDoubt(utilerrors.NewAggregate([]error{invalid, utilerrors.NewAggregate([]error{test.err})})), name)
	}
}
