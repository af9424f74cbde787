package harness

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	jose "gopkg.in/go-jose/go-jose.v2"
	"gopkg.in/go-jose/go-jose.v2/jwt"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tenantplane/tenantplane/internal/cli"
)

const oidcClient = "kubectl"

// Issuer is an OpenID Connect provider on loopback, which signs in whoever a test names.
type Issuer struct {
	t      testing.TB
	server *httptest.Server
	signer jose.Signer
}

// StartIssuer serves discovery and keys until the test ends.
func StartIssuer(t testing.TB) *Issuer {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	i := &Issuer{t: t}
	i.signer, err = jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, nil)
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"issuer":%q,"jwks_uri":%q}`, i.server.URL, i.server.URL+"/keys")
	})
	mux.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public(), Algorithm: string(jose.RS256), Use: "sig"}}})
	})
	i.server = httptest.NewTLSServer(mux)
	t.Cleanup(i.server.Close)
	return i
}

// URL is the issuer's name.
func (i *Issuer) URL() string { return i.server.URL }

// Certificate is as PEM.
func (i *Issuer) Certificate() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: i.server.Certificate().Raw}))
}

// JobToken returns what a CI system gives a job.
func (i *Issuer) JobToken(subject, audience string) string {
	token, err := jwt.Signed(i.signer).
		Claims(jwt.Claims{Issuer: i.server.URL, Subject: subject, Audience: jwt.Audience{audience}, Expiry: jwt.NewNumericDate(time.Now().Add(time.Hour))}).CompactSerialize()
	require.NoError(i.t, err)
	return token
}

// Flags make a server trust the issuer.
func (i *Issuer) Flags() []string {
	ca := WriteFile(i.t, "issuer.crt", i.Certificate())
	return []string{
		"--oidc-issuer-url", i.server.URL, "--oidc-ca-file", ca, "--oidc-client-id", oidcClient, "--oidc-username-claim=email", "--oidc-groups-claim=groups",
	}
}

// Token returns an ID token.
func (i *Issuer) Token(email string, lifetime time.Duration, groups ...string) string {
	token, err := jwt.Signed(i.signer).
		Claims(jwt.Claims{Issuer: i.server.URL, Subject: email, Audience: jwt.Audience{oidcClient}, Expiry: jwt.NewNumericDate(time.Now().Add(lifetime))}).
		Claims(map[string]any{"email": email, "email_verified": true, "groups": groups}).CompactSerialize()
	require.NoError(i.t, err)
	return token
}

// Kubeconfig writes a file for a user who has signed in with kubectl's oidc provider, and waits until the server accepts them.
func (i *Issuer) Kubeconfig(s *Server, email string, groups ...string) string {
	token := i.Token(email, time.Hour, groups...)
	s.As(token).AwaitCode(http.StatusOK, "/apis")
	encoded, err := clientcmd.Write(cli.Kubeconfig("company", "",
		clientcmdapi.Cluster{Server: s.Admin.Config.Host, CertificateAuthorityData: s.Admin.Config.CAData},
		clientcmdapi.AuthInfo{AuthProvider: &clientcmdapi.AuthProviderConfig{
			Name: "oidc", Config: map[string]string{"idp-issuer-url": i.server.URL, "client-id": oidcClient, "id-token": token},
		}}))
	require.NoError(i.t, err)
	return WriteFile(i.t, "kubeconfig", string(encoded))
}
