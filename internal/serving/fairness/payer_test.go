package fairness

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestWhoPays(t *testing.T) {
	raised, capped := tenantstest.Project("raised", "acme", tenants.Active), tenantstest.Organization("capped", tenants.Active)
	raised.Annotations[limits.Watches.Annotation()], capped.Annotations[limits.Watches.Annotation()] = "1k", "15"
	c := New(nil, Options{OrganizationFactor: 4}, Dependencies{Usage: usage.NewLedger(), Directory: tenantstest.Directory(t,
		tenantstest.Organization("acme", tenants.Active), tenantstest.Project("a", "acme", tenants.Active), raised,
		capped, tenantstest.Project("c", "capped", tenants.Active))})
	c.Directory.Defaults[limits.Turns].Quantity.Set(1)
	c.Directory.Defaults[limits.Watches].Quantity.Set(10)
	alice, a := tenantstest.User("alice"), scope.ForProject("a")
	for _, s := range []scope.Scope{a, scope.ForProject("raised"), scope.ForProject("c"), scope.ForOrganization("acme")} {
		c.noteMember(s, alice)
	}
	for name, test := range map[string]struct {
		in   scope.Scope
		by   user.Info
		want string
	}{
		"a member":                   {in: a, by: alice, want: "Project a 10, Organization acme 40"},
		"a service account":          {in: a, by: tenantstest.User("system:serviceaccount:a/default:x"), want: "Project a 10, Organization acme 40"},
		"the server, in a project":   {in: a, by: tenantstest.Server(), want: "Project a 10, Organization acme 40"},
		"a member of the group":      {in: scope.ForOrganization("acme"), by: alice, want: "Organization acme 10, Organization acme 40"},
		"a project's override":       {in: scope.ForProject("raised"), by: alice, want: "Project raised 1000, Organization acme 1000"},
		"an organization's override": {in: scope.ForProject("c"), by: alice, want: "Project c 10, Organization capped 15"},
		"a stranger":                 {in: a, by: tenantstest.User("bob"), want: "User bob 10, User bob 10"},
		"a user at the platform":     {in: scope.ForPlatform(), by: alice, want: "User alice 10, User alice 10"},
		"an administrator":           {in: a, by: tenantstest.User("root", user.SystemPrivilegedGroup)},
		"the server, at home":        {in: scope.ForPlatform(), by: tenantstest.Server()},
	} {
		t.Run(name, func(t *testing.T) {
			got := ""
			if payer, pays := c.payerOf(test.in, test.by, c.isMember(test.in, test.by)); pays {
				got = fmt.Sprintf("%s %d, %s %d", payer.Own.Name, payer.Own.Limits[budget.Watches], payer.Group.Name, payer.Group.Limits[budget.Watches])
				assert.EqualValues(t, 1, payer.Group.Limits[budget.Turns], "more projects buy no more turns")
			}
			assert.Equal(t, test.want, got)
		})
	}
}
