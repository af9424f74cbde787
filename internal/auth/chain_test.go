package auth

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	kubeauthorizer "k8s.io/kubernetes/pkg/kubeapiserver/authorizer"

	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
)

func TestWhichConfigurationsAReloadTakes(t *testing.T) {
	unreadable := func() (*kubeauthorizer.Config, error) { return nil, errors.New("unreadable") }
	for name, test := range map[string]struct {
		start, next func() (*kubeauthorizer.Config, error)
		// Alice has a grant, and bob has none.
		wantAlice, wantBob bool
	}{
		"an authorizer may come before RBAC": {start: listing("RBAC"), next: listing("AlwaysAllow", "RBAC"), wantAlice: true, wantBob: true},
		"or after it":                        {start: listing("RBAC"), next: listing("RBAC", "AlwaysAllow"), wantAlice: true, wantBob: true},
		"RBAC may not go":                    {start: listing("RBAC"), next: listing("AlwaysAllow"), wantAlice: true},
		"RBAC may not come":                  {start: listing("AlwaysDeny"), next: listing("RBAC", "AlwaysDeny")},
		"an unreadable file changes nothing": {start: listing("RBAC"), next: unreadable, wantAlice: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, adminOfA)
			chain, err := NewChain(t.Context(), test.start, f.rbac, "test")
			require.NoError(t, err)
			f.Authorizer = NewAuthorizer(chain, f.directory, f.resolver)

			chain.reload(t.Context(), test.next)
			assert.Equal(t, test.wantAlice, f.allows(t, projectA, to(alice, "get", "secrets", "")), "alice")
			assert.Equal(t, test.wantBob, f.allows(t, projectA, to(tenantstest.User("bob"), "get", "secrets", "")), "bob")
			assert.True(t, f.allows(t, projectA, to(tenantstest.Server(), "get", "secrets", "")), "the server")
		})
	}
}

func TestTheNodeAuthorizerIsRefused(t *testing.T) {
	_, err := NewChain(t.Context(), listing("Node", "RBAC"), newFixture(t).rbac, "test")
	require.ErrorContains(t, err, "there are no nodes")
}
