package auth

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestTheAuthenticatorTiesACallerToTheURL(t *testing.T) {
	robot := tenantstest.User("system:serviceaccount:a/default:robot")
	for name, test := range map[string]struct {
		in      scope.Scope
		caller  user.Info
		refused bool
		audited string
	}{
		"a user in a project":                   {in: projectA, caller: alice, audited: "Project/a"},
		"a user at the platform":                {in: platform, caller: alice, audited: "global/"},
		"a credential that names a tenant":      {in: projectA, caller: InScope(alice, projectB), audited: "Project/a"},
		"a service account in its project":      {in: projectA, caller: robot, audited: "Project/a"},
		"a service account in another":          {in: projectB, caller: robot, refused: true, audited: "Project/b"},
		"a service account at the platform":     {in: platform, caller: robot, refused: true, audited: "global/"},
		"an organization of its project's name": {in: scope.ForOrganization("a"), caller: robot, refused: true, audited: "Organization/a"},
		"a bad credential":                      {in: projectA, refused: true, audited: "Project/a"},
	} {
		t.Run(name, func(t *testing.T) {
			next := authenticator.RequestFunc(func(*http.Request) (*authenticator.Response, bool, error) {
				return &authenticator.Response{User: test.caller}, test.caller != nil, nil
			})
			ctx := audit.WithAuditContext(scope.WithScope(t.Context(), test.in))
			record := audit.AuditContextFrom(ctx)
			require.NoError(t, record.Init(audit.RequestAuditConfig{Level: auditinternal.LevelMetadata}, nil))

			response, ok, err := NewAuthorizer(nil, newFixture(t).directory, nil).TiedToURL(next).AuthenticateRequest(tenantstest.Request(t, ctx, "GET /api/v1/secrets"))
			require.NoError(t, err)
			require.Equal(t, !test.refused, ok)
			annotations := record.GetEventAnnotations()
			assert.Equal(t, test.audited, annotations[scopeTypeAnnotation]+"/"+annotations[scopeNameAnnotation])
			if ok {
				organization := map[scope.Scope]string{projectA: "acme"}[test.in]
				assert.Equal(t, InTenant(test.caller, test.in, organization), response.User)
				assert.Equal(t, organization, annotations[scope.OrganizationExtra])
			}
		})
	}
}
