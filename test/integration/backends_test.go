package integration_test

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	certutil "k8s.io/client-go/util/cert"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestAStockBackendServesEachProject(t *testing.T) {
	t.Parallel()
	s, backend := harness.StartWithExampleBackend(t, harness.FilterOn)
	acme := s.Organization("acme", "alice")
	a, b := acme.Project("a"), acme.Project("b")

	watch := a.Watch(harness.Notes)
	b.Create(harness.Notes, "{metadata: {name: only-b}}")
	for project, c := range map[string]*harness.Client{"a": a, "b": b} {
		c.Create(harness.Notes, "{metadata: {name: x}, text: "+project+"}")
	}
	assert.Equal(t, "ADDED x", watch.Next().String())
	assert.Equal(t, "a", a.Get(harness.Notes+"/x").Field("text"))
	assert.Empty(t, s.Admin.Get(harness.Notes).Names())
	s.As("bob").InProject("a").Want(http.StatusForbidden, http.MethodGet, harness.Notes, "")
	s.Admin.In(scope.ForAllProjects()).Want(http.StatusNotFound, http.MethodGet, harness.Notes, "")

	for _, path := range []string{"/openapi/v2", "/openapi/v3"} {
		a.AwaitBody(path, "notes.example.com")
		assert.NotContains(t, acme.Get(path).Body, "notes.example.com")
	}
	requireSurfacesAgree(t, a)

	acme.Delete(harness.Projects + "/b")
	acme.AwaitCode(http.StatusNotFound, harness.Projects+"/b")
	assert.Empty(t, acme.Project("b").Get(harness.Notes).Names())
	assert.Equal(t, []string{"x"}, a.Get(harness.Notes).Names())
	assert.Empty(t, backend.Errors())
	assert.Empty(t, s.Errors())
}

func TestWhatABackendIsTold(t *testing.T) {
	t.Parallel()
	m := newMockBackend(t, "echo")
	m.answers(m.things(), http.StatusOK, "{}")
	s := harness.Start(t, m.flag())
	acme := s.Organization("acme", "alice")
	a := acme.Project("a")

	// Until it spells out Project, it is taken to show every project the same data.
	m.register(s, "discovery.miloapis.com/parent-contexts: '*'")
	a.Want(http.StatusForbidden, http.MethodGet, m.things(), "")
	acme.Project("gone")
	acme.Delete(harness.Projects + "/gone")
	acme.AwaitCode(http.StatusNotFound, harness.Projects+"/gone")
	isForThings := func(req *http.Request) bool { return strings.Contains(req.URL.Path, "things") }
	require.Empty(t, m.received(isForThings), "a project's deletion must not touch it")

	s.Admin.Patch(m.apiService(), "metadata: {annotations: {"+openToProjects+"}}")
	a.With("X-Remote-User", "root", "X-Remote-Group", "system:masters", "X-Remote-Uid", "0",
		"X-Remote-Extra-Iam.miloapis.com%2fparent-name", "b", "X-Remote-Extra-Forged", "yes").AwaitCode(http.StatusOK, m.things())
	req := m.received(isForThings)[0]
	assert.Equal(t, "front-proxy-client", req.TLS.PeerCertificates[0].Subject.CommonName)
	for header, want := range map[string][]string{
		"X-Remote-User": {"alice"}, "X-Remote-Uid": {"alice-uid"}, "X-Remote-Group": {"system:authenticated"}, "X-Remote-Extra-Forged": nil, "Authorization": nil,
		"X-Remote-Extra-Iam.miloapis.com%2fparent-name": {"a"}, "X-Remote-Extra-Iam.miloapis.com%2fparent-type": {"Project"},
	} {
		assert.Equal(t, want, req.Header.Values(header), header)
	}

	m.handle(m.things()+"/x/exec", func(w http.ResponseWriter, req *http.Request) {
		connection, stream, err := http.NewResponseController(w).Hijack()
		if !assert.NoError(t, err) {
			return
		}
		defer connection.Close()
		_, _ = fmt.Fprintf(connection, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", req.Header.Get("Upgrade"))
		line, _ := stream.ReadString('\n')
		_, _ = fmt.Fprint(connection, req.Header.Get("X-Remote-Extra-Iam.miloapis.com%2fparent-name"), " heard ", line)
	})
	a.Config.NextProtos = []string{"http/1.1"}
	for _, protocol := range []string{"websocket", "SPDY/3.1"} {
		response, err := harness.NewClient(t, a.Config).With("Connection", "Upgrade", "Upgrade", protocol).Open(t.Context(), http.MethodGet, m.things()+"/x/exec", "")
		require.NoError(t, err)
		require.Equal(t, http.StatusSwitchingProtocols, response.StatusCode)
		_, err = io.WriteString(response.Body.(io.Writer), "hello\n")
		require.NoError(t, err)
		echoed, _ := bufio.NewReader(response.Body).ReadString('\n')
		assert.Equal(t, "a heard hello\n", echoed)
		require.NoError(t, response.Body.Close())
	}
}

func TestOnlyA3xxWithALocationIsARedirect(t *testing.T) {
	t.Parallel()
	m, elsewhere := newMockBackend(t, "moved"), newMockBackend(t, "elsewhere")
	m.answers(m.things()+"/same", http.StatusNotModified, "")
	m.answers("/openapi/v2", http.StatusNotModified, "")
	m.handle(m.things()+"/moved", http.RedirectHandler(elsewhere.URL, http.StatusFound).ServeHTTP)
	s := harness.Start(t, harness.FilterOn, m.flag())
	a := s.Organization("acme", "alice").Project("a")
	m.register(s, openToProjects)

	a.Want(http.StatusNotModified, http.MethodGet, m.things()+"/same", "")
	assert.Equal(t, "Status", a.Want(http.StatusBadGateway, http.MethodGet, m.things()+"/moved", "").Field("kind"))
	s.Admin.AwaitBody(m.apiService(), "OpenAPIPublished")
	assert.Empty(t, s.Errors())

	s.Kill()
	s.Start("--aggregator-reject-forwarding-redirect=false")
	assert.Equal(t, elsewhere.URL, a.Want(http.StatusFound, http.MethodGet, m.things()+"/moved", "").Header.Get("Location"))
	assert.Empty(t, elsewhere.received(func(*http.Request) bool { return true }))
}

func TestBackendsOpenAPI(t *testing.T) {
	t.Parallel()
	silent, broken, failing, rival := newMockBackend(t, "silent"), newMockBackend(t, "broken"), newMockBackend(t, "failing"), newMockBackend(t, "rival")
	broken.publishes("github.com/broken/Thing")
	failing.answers("/openapi/v2", http.StatusInternalServerError, "")
	rival.publishes("dev.mock.rival.Thing")
	s := harness.Start(t, harness.FilterOn, silent.flag(), broken.flag(), failing.flag(), rival.flag())
	a := s.Organization("acme", "alice").Project("a")
	for m, reason := range map[*mockBackend]string{silent: "NoSpec", broken: "InvalidSpec", failing: "FetchFailed", rival: "Published"} {
		m.register(s, openToProjects)
		s.Admin.AwaitBody(m.apiService(), `"reason":"`+reason+`"`)
	}
	s.Admin.Create(harness.CRDs, harness.CRDManifest(rival.group(), "Thing", "Cluster", ""))
	s.Admin.AwaitBody(rival.apiService(), "the CRD things.rival.mock.dev claims")

	harness.Until(t, "several fetches", func() bool {
		return len(silent.received(func(req *http.Request) bool { return req.URL.Path == "/openapi/v2" })) > 1
	})
	assert.Equal(t, 1, strings.Count(s.Logs(), "NoSpec"))
	assert.Len(t, s.Errors(), 3, "one line for each real failure")
	assert.NotContains(t, strings.Join(s.Errors(), "\n"), "silent")

	silent.publishes("dev.mock.silent.Thing")
	a.AwaitBody("/openapi/v2", "dev.mock.silent.Thing")
	a.AwaitBody("/openapi/v3/apis/"+silent.group()+"/v1", "dev.mock.silent.Thing")
	for _, c := range []*harness.Client{a, s.Admin} {
		assert.NotRegexp(t, "~1Thing|stolen", c.Get("/openapi/v2").Body)
		_, err := c.Kube().Discovery().OpenAPISchema()
		require.NoError(t, err)
	}
}

func TestDeadAndHungBackends(t *testing.T) {
	t.Parallel()
	dead, harmless, hung := newMockBackend(t, "dead"), newMockBackend(t, "harmless"), newMockBackend(t, "hung")
	for _, m := range []*mockBackend{harmless, hung} {
		m.serves(`{"name":"reports","singularName":"report","kind":"Report","namespaced":true,"verbs":["get"]}`)
	}
	hung.publishes("dev.mock.hung.Report")
	s := harness.Start(t, harness.FilterOn, dead.flag(), harmless.flag(), hung.flag())
	a := s.Organization("acme", "alice").Project("a")
	for _, m := range []*mockBackend{dead, harmless, hung} {
		m.register(s, openToProjects)
	}
	a.AwaitBody("/openapi/v3", hung.group())
	aggregated(a).AwaitBody("/apis", "reports")

	// It never answers, so each call below returns while the backend is still blocked.
	hung.handle("", func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })
	assert.Equal(t, "Status", a.Want(http.StatusServiceUnavailable, http.MethodGet, hung.root(), "").Field("kind"))
	for _, path := range []string{"/apis", "/openapi/v2", "/openapi/v3", "/openapi/v3" + hung.root(), configMaps} {
		aggregated(a).Get(path)
	}

	dead.die()
	harmless.die()
	dead.awaitFreshness(a, "Stale")
	harmless.awaitFreshness(a, "Stale")
	for _, path := range []string{dead.root(), dead.things()} {
		assert.Contains(t, a.Want(http.StatusServiceUnavailable, http.MethodGet, path, "").Field("message"), "v1.dead.mock.dev")
	}
	s.Admin.AwaitBody("/metrics", `tenantplane_backend_available{apiservice="v1.dead.mock.dev"} 0`)

	a.Create(namespaces, named("team"))
	a.Delete(namespaces + "/team")
	a.AwaitBody(namespaces+"/team", "v1.dead.mock.dev")
	s.Admin.Delete(dead.apiService())
	a.AwaitCode(http.StatusNotFound, namespaces+"/team")

	aggregated(a).AwaitBody("/apis", harmless.group())
	s.Admin.Create(harness.Policies, policyManifest("p", "{rules: [{group: harmless.mock.dev, resources: ['*'], contexts: [Platform]}]}"))
	aggregated(a).AwaitWithout("/apis", harmless.group())
}

func TestASlowBackendIsServed(t *testing.T) {
	t.Parallel()
	m := newMockBackend(t, "slow")
	promptly := m.handlers[m.root()]
	m.handle(m.root(), func(w http.ResponseWriter, req *http.Request) {
		time.Sleep(2 * time.Second)
		promptly(w, req)
	})
	m.answers(m.things(), http.StatusOK, "{}")
	s := harness.Start(t, m.flag())
	m.register(s, openToProjects)
	require.Zero(t, s.Stop())
	s.Start()
	a := s.Organization("acme", "alice").Project("a")
	m.awaitFreshness(a, "Current")
	assert.Contains(t, a.Get(m.root()).Body, "things")
	a.AwaitCode(http.StatusOK, m.things())
}

func TestARestartDoesNotWaitForAHungBackendsDiscovery(t *testing.T) {
	t.Parallel()
	m := newMockBackend(t, "hung")
	s := harness.Start(t, m.flag())
	m.register(s, "")
	require.Zero(t, s.Stop())
	m.handle("", func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })
	s.Start()
	assert.Contains(t, s.Logs(), "the server starts without it")
	m.awaitFreshness(s.Admin, "Stale")
	m.handle("", nil)
	m.awaitFreshness(s.Admin, "Current")
}

func TestWebhooksResolveServicesAsBackendsDo(t *testing.T) {
	t.Parallel()
	certPEM, keyPEM, err := certutil.GenerateSelfSignedCertKey("hooks.mocks.svc", nil, nil)
	require.NoError(t, err)
	certificate, err := tls.X509KeyPair(certPEM, keyPEM)
	require.NoError(t, err)
	var admitted atomic.Bool
	hooks := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/admit" {
			w.WriteHeader(http.StatusTeapot)
			admitted.Store(true)
			return
		}
		var review apiextensionsv1.ConversionReview
		assert.NoError(t, json.NewDecoder(req.Body).Decode(&review))
		review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
		for _, raw := range review.Request.Objects {
			object := &unstructured.Unstructured{}
			assert.NoError(t, object.UnmarshalJSON(raw.Raw))
			// A careless webhook, which drops every annotation.
			object.SetAPIVersion(review.Request.DesiredAPIVersion)
			object.SetAnnotations(nil)
			review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: object})
		}
		assert.NoError(t, json.NewEncoder(w).Encode(review))
	}))
	hooks.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	hooks.StartTLS()
	t.Cleanup(hooks.Close)
	clientConfig := func(path string) string {
		return fmt.Sprintf("{caBundle: %s, service: {namespace: mocks, name: hooks, path: %s}}", base64.StdEncoding.EncodeToString(certPEM), path)
	}
	s := harness.Start(t, "--service-endpoint=mocks/hooks="+hooks.Listener.Addr().String())
	acme := s.Organization("acme", "alice")
	a, b := acme.Project("a"), acme.Project("b")

	s.Admin.Create(harness.CRDs, harness.CRDManifest("example.com", "Widget", "Cluster", "")+`
    - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: `+clientConfig("/convert")+"}}")
	const v1, v2 = "/apis/example.com/v1/widgets", "/apis/example.com/v2/widgets"
	a.AwaitCode(http.StatusOK, v2+"?resourceVersion=0")
	a.Create(v1, widget("name: w"))
	assert.Equal(t, "example.com/v2", a.Get(v2+"/w").Field("apiVersion"))
	// The webhook drops the annotations, and the object is still a's.
	assert.Equal(t, []string{"a/w"}, projectsOf(s.Admin.In(scope.ForAllProjects()).Get(v2)))
	for _, other := range []*harness.Client{b, s.Admin} {
		assert.Empty(t, other.Get(v2).Names())
	}

	s.Admin.Create(admissionConfig+"validatingwebhookconfigurations", `{metadata: {name: hook}, webhooks: [{name: a.example.com, sideEffects: None,
  admissionReviewVersions: [v1], rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [secrets]}], clientConfig: `+clientConfig("/admit")+"}]}")
	harness.Until(t, "the admission webhook to be reached", func() bool {
		return a.Do(http.MethodPost, secrets+"?dryRun=All", named("s")).Code == http.StatusInternalServerError && admitted.Load()
	})
}
