package integration_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	certutil "k8s.io/client-go/util/cert"

	"github.com/tenantplane/tenantplane/internal/datadir/pki"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestWithNoGarbageCollectorDependentsStayAndNoDeleteWaits(t *testing.T) {
	t.Parallel()
	s, _ := harness.StartWithExampleBackend(t, "--enable-garbage-collector=false")
	a := s.Organization("acme", "alice").Project("a")
	for _, owners := range []ownerKind{configMapKind, noteKind} {
		for _, policy := range []string{"Background", "Foreground", "Orphan"} {
			name := strings.ToLower(owners.kind + policy)
			secretKind.create(a, name, "", owners.create(a, name, ""))
			deleteWith(a, owners.path+"/"+name, policy)
			a.AwaitCode(http.StatusNotFound, owners.path+"/"+name)
		}
	}
	assert.Len(t, a.Get(secrets).Names(), 6)

	require.Zero(t, s.Stop())
	s.Start("--enable-garbage-collector=true")
	a.AwaitCode(http.StatusNotFound, secrets+"/configmapbackground")
}

func TestStaticAdmissionManifestsHoldEverywhere(t *testing.T) {
	t.Parallel()
	manifest := harness.WriteFile(t, "policy.yaml", `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: names.static.k8s.io}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]}
  validations: [{expression: "object.metadata.name != 'banned'"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: names.static.k8s.io}
spec:
  policyName: names.static.k8s.io
  validationActions: [Deny]
  matchResources: {namespaceSelector: {matchLabels: {checked: "true"}}}
`)
	s := harness.Start(t, "--admission-control-config-file", harness.WriteFile(t, "admission.yaml", fmt.Sprintf(`
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ValidatingAdmissionPolicy
    configuration: {apiVersion: apiserver.config.k8s.io/v1, kind: ValidatingAdmissionPolicyConfiguration, staticManifestsDir: %q}
`, filepath.Dir(manifest))))
	checked, unchecked := twoStrangers(s)
	for _, c := range []*harness.Client{s.Admin, checked} {
		c.Patch(namespaces+"/default", "metadata: {labels: {checked: 'true'}}")
		assert.Contains(t, c.Want(http.StatusUnprocessableEntity, http.MethodPost, configMaps, named("banned")).Body, "names.static.k8s.io")
		c.Create(configMaps, named("fine"))
	}
	unchecked.Create(configMaps, named("banned"))
}

func TestAnOlderEmulatedVersion(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--emulated-version=1.35")
	assert.Equal(t, "35", s.Admin.Get("/version").Field("emulationMinor"))
	a := s.Organization("acme", "alice").Project("a")
	a.Create(configMaps, named("x"))
	require.Zero(t, s.Stop())
	s.Start()
	a.Get(configMaps + "/x")
}

// tunnel serves HTTP CONNECT, and takes every connection to one address, whatever it asked for.
func tunnel(t *testing.T, address string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		target, err := net.Dial("tcp", address)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer target.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if !assert.NoError(t, err) {
			return
		}
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, target) }()
		_, _ = io.Copy(target, client)
	}
}

// tunnelTo serves a tunnel on a Unix socket.
func tunnelTo(t *testing.T, address string) (egressFlag string) {
	dir, err := os.MkdirTemp("", "tp") // A socket's path must be short.
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	proxy := httptest.NewUnstartedServer(tunnel(t, address))
	require.NoError(t, proxy.Listener.Close())
	proxy.Listener, err = net.Listen("unix", filepath.Join(dir, "proxy"))
	require.NoError(t, err)
	proxy.Start()
	t.Cleanup(proxy.Close)
	return "--egress-selector-config-file=" + harness.WriteFile(t, "egress.yaml", fmt.Sprintf(`
apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections: [{name: etcd, connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: %q}}}}]`, proxy.Listener.Addr()))
}

func TestEveryEtcdConnectionGoesThroughTheEgressProxy(t *testing.T) {
	t.Parallel()
	// Nothing listens where the server is told that etcd is, so only the proxy leads there.
	s := harness.Start(t, tunnelTo(t, strings.TrimPrefix(harness.StartEtcd(t, 1).Endpoints[0], "http://")),
		fmt.Sprint("--etcd-servers=http://127.0.0.1:", harness.FreePort(t)))
	s.Organization("acme", "alice").Project("a").Create(configMaps, named("x"))
	s.Admin.AwaitBody("/metrics", "\napiserver_storage_size_bytes{")
	awaitMetric(t, s, isPositive, "tenantplane_etcd_size_bytes")
}

func TestBackendsTrustTheServerWithOnlyARequestHeaderCA(t *testing.T) {
	t.Parallel()
	authority := pki.Pair(filepath.Join(t.TempDir(), "ca"))
	ca, err := pki.EnsureAuthority(authority, "gateways", time.Now())
	require.NoError(t, err)
	s, _ := harness.StartWithExampleBackend(t, "--requestheader-client-ca-file", authority.Cert(), "--requestheader-allowed-names=gateway")
	noteKind.create(s.Organization("acme", "alice").Project("a"), "x", "")

	gateway := s.As("").Config
	gateway.CertData, gateway.KeyData, err = ca.NewClient("gateway", nil, time.Now(), time.Hour)
	require.NoError(t, err)
	review := harness.NewClient(t, gateway).With("X-Remote-User", "dave").Create(whoAmI, "{}")
	assert.Equal(t, "dave", review.Field("status", "userInfo", "username"))
}

func TestTheServingCertificateIsKeptInCertDir(t *testing.T) {
	t.Parallel()
	pair := pki.Pair(filepath.Join(t.TempDir(), "new", "apiserver"))
	s := harness.Start(t, "--cert-dir", filepath.Dir(pair.Cert()))
	assertServed := func() {
		kept, err := certutil.CertsFromFile(pair.Cert())
		require.NoError(t, err)
		connection, err := tls.Dial("tcp", fmt.Sprint("127.0.0.1:", s.Port), &tls.Config{InsecureSkipVerify: true})
		require.NoError(t, err)
		defer connection.Close()
		assert.Equal(t, kept[0].Raw, connection.ConnectionState().PeerCertificates[0].Raw)
	}
	assertServed()

	require.Zero(t, s.Stop())
	cert, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(pair.Cert(), cert, 0o600))
	require.NoError(t, os.WriteFile(pair.Key(), key, 0o600))
	s.Start()
	assertServed()
	kept, err := os.ReadFile(pair.Cert())
	require.NoError(t, err)
	assert.Equal(t, cert, kept, "the operator's own certificate")
}

func TestFlagsThatCannotWorkStopTheStartByName(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{
		"--etcd-servers-overrides=/events#http://127.0.0.1:1", "--authorization-mode=Node", "--etcd-cafile=ca.crt", tunnelTo(t, "127.0.0.1:1"),
		"--runtime-config=api/all=false", "--runtime-config=rbac.authorization.k8s.io/v1=false", "--runtime-config=apiextensions.k8s.io/v1=false",
		"--runtime-config=admissionregistration.k8s.io/v1/validatingadmissionpolicies=false",
		"--enable-aggregator-routing", "--default-watch-cache-size=100",
	} {
		result := harness.Run(t, harness.New(t, flag).Command())
		assert.Equal(t, 1, result.Code, flag)
		name, _, _ := strings.Cut(flag, "=")
		assert.Contains(t, result.Stderr, name)
	}
}

// These set what the server's own storage, handlers or listener have taken over from upstream's, or have no effect.
func TestLessUsedFlagsWorkOrWarn(t *testing.T) {
	t.Parallel()
	const bootstrapToken = "abcdef.0123456789abcdef"
	s := harness.Start(t, "--storage-media-type=application/yaml", "--etcd-prefix=/elsewhere", "--event-ttl=1s", "--lease-reuse-duration-seconds=1",
		"--disable-http2-serving", "--enable-bootstrap-token-auth", "--anonymous-auth=false", "--profiling=false", "--delete-collection-workers=4",
		"--strict-transport-security-directives=max-age=60", "--cors-allowed-origins=^https://app.example$", "--runtime-config=api/all=true",
		"--disable-admission-plugins=NamespaceLifecycle")
	assert.Contains(t, s.Logs(), "--disable-admission-plugins has no effect")

	a := s.Organization("acme", "alice").Project("a")
	secretKind.create(a, "dependent", "", configMapKind.create(a, "owner", ""))
	a.Delete(configMaps)
	a.AwaitCode(http.StatusNotFound, secrets+"/dependent")

	const events = "/api/v1/namespaces/default/events"
	a.Create(events, "{metadata: {name: brief}, involvedObject: {namespace: default}}")
	a.AwaitCode(http.StatusNotFound, events+"/brief")

	header := a.With("Origin", "https://app.example").Get(configMaps).Header
	assert.Equal(t, "max-age=60", header.Get("Strict-Transport-Security"))
	assert.Equal(t, "https://app.example", header.Get("Access-Control-Allow-Origin"))
	s.As("").InProject("a").Want(http.StatusUnauthorized, http.MethodGet, "/version", "")
	s.Admin.Want(http.StatusNotFound, http.MethodGet, "/debug/pprof/heap", "")

	s.Admin.Create(namespaces+"/kube-system/secrets", `{metadata: {name: bootstrap-token-abcdef}, type: bootstrap.kubernetes.io/token,
  stringData: {token-id: abcdef, token-secret: 0123456789abcdef, usage-bootstrap-authentication: "true"}}`)
	s.As(bootstrapToken).AwaitCode(http.StatusOK, "/apis")
}
