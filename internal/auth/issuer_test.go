package auth

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gopkg.in/go-jose/go-jose.v2/jwt"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/kubernetes/pkg/apis/core"
	kubeserviceaccount "k8s.io/kubernetes/pkg/serviceaccount"

	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// claimsAsToken stands in for the signer.
type claimsAsToken struct{}

func (claimsAsToken) GenerateToken(_ context.Context, _ *jwt.Claims, private any) (string, error) {
	encoded, err := json.Marshal(private)
	return string(encoded), err
}

// If upstream moves the namespace in its private claims, a project's token would be the platform's.
func TestAProjectsTokenDiffersFromUpstreamsOnlyInItsNamespace(t *testing.T) {
	account := core.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "the-namespace", Name: "robot", UID: "robot-uid"}}
	public, private, err := kubeserviceaccount.Claims(account, nil, nil, nil, nil, nil, 600, 0, nil, nil)
	require.NoError(t, err)
	issue := func(s scope.Scope) string {
		ctx := tenantstest.Context(t, tenantstest.Directory(t, tenantstest.Project("web", "acme", tenants.Active)), s, tenantstest.User("alice"))
		token, err := TokenIssuer{TokenGenerator: claimsAsToken{}}.GenerateToken(apirequest.WithNamespace(ctx, account.Namespace), public, private)
		require.NoError(t, err)
		return token
	}
	claim := namespaceClaim{project: "web", projectUID: "web-uid", namespace: account.Namespace}
	assert.JSONEq(t, strings.ReplaceAll(issue(scope.ForPlatform()), account.Namespace, claim.String()), issue(scope.ForProject("web")))
}
