package integration_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	jose "gopkg.in/go-jose/go-jose.v2"
	"gopkg.in/go-jose/go-jose.v2/jwt"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestOIDCSignIn(t *testing.T) {
	t.Parallel()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	issuer := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if req.URL.Path == "/keys" {
			assert.NoError(t, json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public(), Algorithm: "ES256", Use: "sig"}}}))
			return
		}
		_, _ = fmt.Fprintf(w, `{"issuer": "https://%[1]s", "jwks_uri": "https://%[1]s/keys"}`, req.Host)
	}))
	t.Cleanup(issuer.Close)
	authority, err := base64.StdEncoding.DecodeString(caBundle(issuer))
	require.NoError(t, err)
	s := harness.Start(t, "--authentication-config", harness.WriteFile(t, "authentication.yaml", fmt.Sprintf(`
apiVersion: apiserver.config.k8s.io/v1
kind: AuthenticationConfiguration
jwt:
  - issuer: {url: %q, audiences: [tenantplane], certificateAuthority: %q}
    claimMappings: {username: {claim: sub, prefix: "oidc:"}}
`, issuer.URL, authority)))

	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	require.NoError(t, err)
	tokenFor := func(audience string) string {
		token, err := jwt.Signed(signer).Claims(jwt.Claims{
			Issuer: issuer.URL, Subject: "dana", Audience: jwt.Audience{audience}, Expiry: jwt.NewNumericDate(time.Now().Add(time.Hour)),
		}).CompactSerialize()
		require.NoError(t, err)
		return token
	}
	acme := s.Organization("acme", "alice")
	acme.Project("a").Create(clusterRoleBindings, binding("view", "User", "oidc:dana"))
	acme.Project("b")

	dana := s.As(tokenFor("tenantplane"))
	dana.InProject("a").AwaitCode(http.StatusOK, configMaps)
	dana.InProject("b").Want(http.StatusForbidden, http.MethodGet, configMaps, "")
	s.As(tokenFor("another-service")).InProject("a").Want(http.StatusUnauthorized, http.MethodGet, configMaps, "")
}

func TestEncryptionAtRest(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t, 1)
	s := harness.Start(t, etcd.Flag(), "--encryption-provider-config", harness.WriteFile(t, "encryption.yaml", `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets, widgets.example.com]
    providers: [{aesgcm: {keys: [{name: first, secret: `+base64.StdEncoding.EncodeToString([]byte(rand.Text()[:16]))+`}]}}]
`))
	a, widgets := s.Organization("acme", "alice").Project("a"), defineWidgets(s)
	const metadata = "name: x, labels: {word: swordfish}"
	a.Create(secrets, "metadata: {"+metadata+"}")
	a.Create(configMaps, "metadata: {"+metadata+"}")
	a.Create(widgets, widget(metadata))

	for resource, encrypted := range map[string]bool{"secrets": true, "example.com/widgets": true, "configmaps": false} {
		stored, err := etcd.Client.Get(t.Context(), "/registry/"+resource+"/a/default/x")
		require.NoError(t, err)
		require.Len(t, stored.Kvs, 1)
		value := string(stored.Kvs[0].Value)
		assert.Equal(t, encrypted, strings.HasPrefix(value, "k8s:enc:aesgcm:v1:first:"), resource)
		assert.Equal(t, !encrypted, strings.Contains(value, "swordfish"), resource)
	}
	assert.Equal(t, []string{"x"}, a.Get(secrets+"?labelSelector=word=swordfish").Names())
}
