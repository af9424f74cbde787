package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gopkg.in/go-jose/go-jose.v2/jwt"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// unsigned makes a token of the subject and the private claims, in the clear.
type unsigned struct{}

func (unsigned) GenerateToken(_ context.Context, public *jwt.Claims, private any) (string, error) {
	encoded, err := json.Marshal(private)
	return public.Subject + " " + string(encoded), err
}

func TestATokenNamesTheProjectThatIssuedIt(t *testing.T) {
	directory := newFixture(t).directory
	for name, test := range map[string]struct {
		in                 scope.Scope
		subject, namespace string // Empty if no token is issued.
	}{
		"at the platform":           {in: platform, subject: "system:serviceaccount:default:robot", namespace: "default"},
		"in a project":              {in: projectA, subject: "system:serviceaccount:a/default:robot", namespace: "a/a-uid/default"},
		"not in an unknown project": {in: scope.ForProject("missing")},
		"not in an organization":    {in: acme},
		"not for all projects":      {in: allProjects},
	} {
		t.Run(name, func(t *testing.T) {
			public := &jwt.Claims{Subject: "system:serviceaccount:default:robot"}
			private := map[string]any{"kubernetes.io": map[string]any{"namespace": "default", "serviceaccount": "kept"}}
			ctx := apirequest.WithNamespace(tenantstest.Context(t, directory, test.in, alice), "default")
			token, err := TokenIssuer{TokenGenerator: unsigned{}}.GenerateToken(ctx, public, private)
			if test.subject == "" {
				require.ErrorContains(t, err, "issued only at the platform and in a project")
				return
			}
			require.NoError(t, err)
			subject, claims, _ := strings.Cut(token, " ")
			assert.Equal(t, test.subject, subject)
			assert.JSONEq(t, fmt.Sprintf(`{"kubernetes.io": {"namespace": %q, "serviceaccount": "kept"}}`, test.namespace), claims)
		})
	}
}

func TestATokenDiesWithItsProject(t *testing.T) {
	directory := newFixture(t, tenantstest.OnlyStored(tenantstest.Project("new", "acme", tenants.Active))).directory
	for name, test := range map[string]struct {
		signed, want user.Info
	}{
		"a person is left alone":               {signed: alice, want: alice},
		"so is the platform's service account": {signed: account("default"), want: account("default")},
		"a project's loses the project's UID":  {signed: account("a/a-uid/default"), want: account("a/default")},
		"even before the informer has seen it": {signed: account("new/new-uid/default"), want: account("new/default")},
		"the project is gone":                  {signed: account("missing/missing-uid/default")},
		"a new project has taken up the name":  {signed: account("a/earlier-uid/default")},
	} {
		t.Run(name, func(t *testing.T) {
			next := authenticator.RequestFunc(func(*http.Request) (*authenticator.Response, bool, error) {
				return &authenticator.Response{User: test.signed, Audiences: authenticator.Audiences{"api"}}, true, nil
			})
			response, ok, err := WithProjectTokens(next, directory).AuthenticateRequest(tenantstest.Request(t, t.Context(), "GET /api"))
			require.NoError(t, err)
			require.Equal(t, test.want != nil, ok)
			if ok {
				assert.Equal(t, test.want.GetName(), response.User.GetName())
				assert.ElementsMatch(t, test.want.GetGroups(), response.User.GetGroups())
				assert.Equal(t, test.signed.GetUID(), response.User.GetUID())
				assert.Equal(t, authenticator.Audiences{"api"}, response.Audiences)
			}
		})
	}
}

func TestATokensObjectsAreReadInItsOwnProject(t *testing.T) {
	named := func(uid types.UID) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: "default", Name: "robot", UID: uid}
	}
	getter := &TokenGetter{Client: kubernetes.NewForConfigOrDie(tenantstest.RoutedConfig(
		&corev1.ServiceAccount{ObjectMeta: named("of-platform")}, &corev1.Secret{ObjectMeta: named("of-platform")},
		tenantstest.In("a", &corev1.ServiceAccount{ObjectMeta: named("of-a")}), tenantstest.In("a", &corev1.Secret{ObjectMeta: named("of-a")}),
	)).CoreV1()}
	for name, test := range map[string]struct {
		claim string
		want  types.UID // Empty if there is none.
	}{
		"the platform's token":           {claim: "default", want: "of-platform"},
		"a project's token":              {claim: "a/a-uid/default", want: "of-a"},
		"a project that has no such one": {claim: "b/b-uid/default"},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := scope.WithScope(t.Context(), theirs) // Where the token is used has no say.
			robot, robotErr := getter.GetServiceAccount(ctx, test.claim, "robot")
			secret, secretErr := getter.GetSecret(ctx, test.claim, "robot")
			if test.want == "" {
				assert.True(t, apierrors.IsNotFound(robotErr), "got %v", robotErr)
				assert.True(t, apierrors.IsNotFound(secretErr), "got %v", secretErr)
				return
			}
			require.NoError(t, errors.Join(robotErr, secretErr))
			assert.Equal(t, test.want, robot.UID)
			assert.Equal(t, test.want, secret.UID)
		})
	}
}

func TestATokensObjectIsReadFromTheWatchCacheAndThenFromEtcd(t *testing.T) {
	for name, test := range map[string]struct {
		fromCache error
		want      string
	}{
		"the cache has it, so etcd may be away": {want: "cache"},
		"it is too new for the cache":           {fromCache: apierrors.NewNotFound(kinds.ServiceAccounts, "robot"), want: "etcd"},
	} {
		t.Run(name, func(t *testing.T) {
			source, err := getBound(t.Context(), "default", func(_ context.Context, _ string, opts metav1.GetOptions) (string, error) {
				if opts.ResourceVersion == "0" {
					return "cache", test.fromCache
				}
				return "etcd", nil
			})
			require.NoError(t, err)
			assert.Equal(t, test.want, source)
		})
	}
}
