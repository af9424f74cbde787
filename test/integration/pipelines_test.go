package integration_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	jose "gopkg.in/go-jose/go-jose.v2"
	"gopkg.in/go-jose/go-jose.v2/jwt"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestAServiceAccountGoesOnlyWhereItsOrganizationHasNamedIt(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	acme, grants := s.Organization("acme", "alice"), rbac+"/namespaces/organization-acme/rolebindings"
	ci, web, theirs := acme.Project("ci"), acme.Project("web"), s.Organization("other", "bob").Project("theirs")
	robot, bystander := s.As(accountToken(ci, "robot", "view")), s.As(accountToken(ci, "bystander", "view"))
	owner := plugin{t: t, kubeconfig: acme.Kubeconfig()}
	const inFull = "system:serviceaccount:ci/default:robot"
	// None of these is meant for it.
	acme.Create(grants, binding("edit", "Group", "system:serviceaccounts"))
	web.Create(clusterRoleBindings, binding("edit", "Group", "system:serviceaccounts"))
	web.Create(clusterRoleBindings, binding("edit", "ServiceAccount", "robot"))
	theirs.Create(clusterRoleBindings, strings.Replace(binding("edit", "User", inFull), "edit-"+inFull, "bait", 1))
	s.Admin.Create(clusterRoleBindings, strings.Replace(binding("edit", "User", inFull), "edit-"+inFull, "at-home", 1))
	robot.InProject("web").Want(http.StatusUnauthorized, http.MethodGet, configMaps, "")

	owner.run("grant view serviceaccount ci/robot --project web")
	robot.InProject("web").Get(configMaps)
	robot.InProject("web").Want(http.StatusForbidden, http.MethodGet, secrets, "")
	owner.run("grant project-creator serviceaccount ci/robot")
	for _, project := range []string{"theirs", "none"} {
		robot.InProject(project).Want(http.StatusForbidden, http.MethodGet, configMaps, "")
	}
	robot.Want(http.StatusUnauthorized, http.MethodGet, harness.Projects, "")
	robot.In(scope.ForOrganization("other")).Want(http.StatusForbidden, http.MethodGet, harness.Projects, "")
	bystander.InProject("web").Want(http.StatusUnauthorized, http.MethodGet, configMaps, "")

	inAcme := robot.In(scope.ForOrganization("acme"))
	preview := inAcme.Project("preview")
	s.As(accountToken(preview, "robot", "view")).InProject("preview").Want(http.StatusForbidden, http.MethodGet, clusterRoleBindings, "")
	inAcme.Want(http.StatusForbidden, http.MethodDelete, harness.Projects+"/web", "")
	inAcme.Want(http.StatusForbidden, http.MethodDelete, harness.Projects, "")
	inAcme.Want(http.StatusForbidden, http.MethodPost, grants, binding("view", "User", "carol"))

	watch := robot.InProject("web").Watch(configMaps)
	owner.run("revoke view serviceaccount ci/default/robot --project web")
	assert.Empty(t, watch.Rest())

	owner.run("delete ci --yes")
	successor := s.As(accountToken(acme.Project("ci"), "robot", "view"))
	successor.In(scope.ForOrganization("acme")).Want(http.StatusUnauthorized, http.MethodGet, harness.Projects, "")
	successor.InProject("preview").Want(http.StatusUnauthorized, http.MethodGet, secrets, "")
}

func TestAGrantToANameThatCannotSignInIsRefused(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	acme.Project("web")
	s.Organization("other", "bob").Project("theirs")
	owner := plugin{t: t, kubeconfig: acme.Kubeconfig()}
	for subject, refusal := range map[string]string{
		"serviceaccount theirs/robot":                                `has no project "theirs"`,
		"serviceaccount none/robot --project web":                    `has no project "none"`,
		"serviceaccount robot":                                       "PROJECT/NAME",
		"user system:serviceaccount:default:robot":                   "no service accounts of its own",
		"user system:serviceaccount:web/robot":                       "PROJECT/NAMESPACE:NAME",
		"user system:serviceaccount:web/default:robot --project web": "by namespace and name alone",
		"group system:serviceaccounts:web/default":                   "is in no group",
		"user ann@example.com\u200b":                                 "cannot be seen",
		"user system:anonymous":                                      "operators",
	} {
		assert.Contains(t, owner.fails("grant view "+subject), refusal, subject)
	}
	assert.Equal(t, []string{"user:alice"}, acme.Get("/apis/tenantplane.io/v1alpha1/members").Names())
}

func TestAProjectsTokenCanBeVerifiedOutside(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, enforcementOn)
	token := accountToken(s.Organization("acme", "alice").Project("web"), "robot", "view")
	location := s.As(token).InProject("web").Get("/.well-known/openid-configuration").Field("jwks_uri")
	var keys jose.JSONWebKeySet
	s.As(token).Get(strings.TrimPrefix(location, s.Admin.Config.Host)).Into(&keys)

	parsed, err := jwt.ParseSigned(token)
	require.NoError(t, err)
	var claims jwt.Claims
	require.NoError(t, parsed.Claims(keys, &claims))
	assert.Equal(t, "system:serviceaccount:web/default:robot", claims.Subject)
}
