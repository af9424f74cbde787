package request

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestARequestLooksItsTenantUpOnce(t *testing.T) {
	lookups := 0
	sources := Sources{FindTenant: func(_ context.Context, s scope.Scope, _ user.Info) (*tenants.Tenant, error) {
		lookups++
		return &tenants.Tenant{Scope: s}, nil
	}}
	ctx := sources.Open(scope.WithScope(t.Context(), scope.ForProject("web")))
	first := Tenant(ctx)
	assert.Same(t, first, Tenant(ctx))
	assert.Equal(t, 1, lookups)

	From(ctx).IsStranger = true
	assert.Nil(t, Tenant(ctx), "a stranger is shown no tenant")
	assert.Nil(t, Tenant(sources.Open(scope.WithScope(t.Context(), scope.ForAllProjects()))))
	assert.Equal(t, 1, lookups)
}

func TestOutsideARequestThereIsNoTenant(t *testing.T) {
	_, err := FindTenant(scope.WithScope(t.Context(), scope.ForProject("web")))
	assert.ErrorIs(t, err, ErrNoState)
}

func TestChain(t *testing.T) {
	var met []string
	step := func(name string, refusal error) Step {
		return Step{Name: name, Serve: func(w http.ResponseWriter, req *http.Request, next Next) error {
			met = append(met, name)
			if refusal != nil {
				return refusal
			}
			return next(w, req)
		}}
	}
	skipped := step("skipped", nil)
	skipped.When = func(*http.Request) bool { return false }
	w := httptest.NewRecorder()
	Chain(http.NotFoundHandler(), step("first", nil), skipped, step("refusing", apierrors.NewTooManyRequests("busy", 3)), step("last", nil)).
		ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	assert.Equal(t, []string{"first", "refusing"}, met)
	assert.Equal(t, http.StatusTooManyRequests, w.Code)
	assert.Equal(t, "3", w.Header().Get("Retry-After"))
}
