package guard

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// The step, `kubectl auth can-i` and the audit log must all report one decision.
func TestEveryAnswerAgreesWithCheck(t *testing.T) {
	root := tenantstest.User("root")
	for name, test := range map[string]struct {
		in      scope.Scope
		request string
		view    func(scope.Scope) discovery.View
		reason  Reason
	}{
		"served":                  {in: projectA, request: "POST /apis/example.com/v1/widgets", view: showing},
		"hidden":                  {in: projectA, request: "POST /apis/example.com/v1/widgets", view: hiding, reason: Hidden},
		"another context's":       {in: acme, request: getSecrets, view: showing, reason: NotInContext},
		"a verb that is not":      {in: projectA, request: "POST " + crdsPath, view: showing, reason: NotInContext},
		"a backend, for everyone": {in: allProjects, request: "GET /apis/backend.example.com/v1/things", view: showing, reason: NotInContext},
		"a tenant that is gone":   {in: scope.ForProject("missing"), request: getSecrets, view: showing, reason: NoTenant},
	} {
		t.Run(name, func(t *testing.T) {
			g := &Guard{
				Authorizer: grantingOnly(t, "root"), ViewOf: test.view, IsEnforced: true,
				CheckWrite: func(context.Context, user.Info, schema.GroupResource, string) error { return nil },
			}
			ctx := audit.WithAuditContext(requestIn(t, newDirectory(t), test.in, root))
			record := audit.AuditContextFrom(ctx)
			require.NoError(t, record.Init(audit.RequestAuditConfig{Level: auditinternal.LevelMetadata}, nil))
			req := tenantstest.Request(t, ctx, test.request)

			_, passed := serve(g, req)
			assert.Equal(t, test.reason == "", passed != nil, "the step")
			assert.EqualValues(t, test.reason, record.GetEventAnnotations()[reasonAnnotation], "the audit log")

			review := tenantstest.Request(t, ctx, "POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
			asked := request.Attributes(req.Context())
			asked.Path = ""
			decision, _, err := g.ForReviews(review.Context(), asked)
			require.NoError(t, err)
			assert.Equal(t, test.reason == "", decision == authorizer.DecisionAllow, "can-i")
		})
	}
}

func TestAKindThatIsMissingOrHiddenIs404ToAMemberWhoLacksTheGrant(t *testing.T) {
	for line, is404 := range map[string]bool{
		"GET /apis/example.com/v1/widgets":  true,
		"GET /apis/example.com/v1/nonsense": true,
		"GET /api/v1/pods":                  true,
		getSecrets:                          false,
	} {
		g := &Guard{Authorizer: grantingOnly(t, "root"), ViewOf: hiding, IsEnforced: true, IsStranger: func(context.Context) bool { return false }}
		ctx := tenantstest.Request(t, requestIn(t, newDirectory(t), projectA, alice), line).Context()
		decision, _, err := g.ForRequests(ctx, request.Attributes(ctx))
		require.NoError(t, err)
		assert.NotEqual(t, authorizer.DecisionAllow, decision, line)
		assert.Equal(t, is404, apierrors.IsNotFound(request.From(ctx).Refusal), line)
	}
}
