package integration_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// mockBackend serves "things" in the group NAME.mock.dev, and misbehaves as a test tells it to.
type mockBackend struct {
	*httptest.Server
	name string

	mu       sync.Mutex
	handlers map[string]http.HandlerFunc // By path; "" takes every request.
	requests []*http.Request
}

func newMockBackend(t *testing.T, name string) *mockBackend {
	m := &mockBackend{name: name, handlers: map[string]http.HandlerFunc{}}
	m.serves(`{"name":"things","singularName":"thing","kind":"Thing","namespaced":true,"verbs":["get","list","delete"]}`)
	m.Server = httptest.NewUnstartedServer(m)
	m.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	m.StartTLS()
	t.Cleanup(m.die)
	return m
}

func (m *mockBackend) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	m.mu.Lock()
	m.requests = append(m.requests, req)
	handle := m.handlers[req.URL.Path]
	if everything := m.handlers[""]; everything != nil {
		handle = everything
	}
	m.mu.Unlock()
	if handle == nil {
		handle = http.NotFound
	}
	handle(w, req)
}

func (m *mockBackend) group() string  { return m.name + ".mock.dev" }
func (m *mockBackend) root() string   { return "/apis/" + m.group() + "/v1" }
func (m *mockBackend) things() string { return m.root() + "/namespaces/default/things" }

func (m *mockBackend) apiService() string { return harness.APIServices + "/v1." + m.group() }

func (m *mockBackend) flag() string {
	return "--service-endpoint=mocks/" + m.name + "=" + m.Listener.Addr().String()
}

func (m *mockBackend) handle(path string, handler http.HandlerFunc) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handlers[path] = handler
}

func (m *mockBackend) answers(path string, code int, body string) {
	m.handle(path, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		_, _ = w.Write([]byte(body))
	})
}

func (m *mockBackend) serves(resources string) {
	m.answers(m.root(), http.StatusOK, fmt.Sprintf(`{"kind":"APIResourceList","apiVersion":"v1","groupVersion":"%s/v1","resources":[%s]}`, m.group(), resources))
}

func (m *mockBackend) publishes(definition string) {
	m.answers("/openapi/v2", http.StatusOK, fmt.Sprintf(`{"swagger":"2.0","info":{"title":"mock","version":"1"},
		"paths":{"%s/things":{"get":{"produces":["application/json"],"responses":{"200":{"description":"OK","schema":{"$ref":"#/definitions/%s"}}}}},
			"/api/v1/stolen":{"get":{"responses":{"200":{"description":"OK"}}}}},
		"definitions":{%q:{"type":"object"}}}`, m.root(), strings.ReplaceAll(definition, "/", "~1"), definition))
}

func (m *mockBackend) received(matches func(*http.Request) bool) (found []*http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, req := range m.requests {
		if matches(req) {
			found = append(found, req)
		}
	}
	return found
}

func (m *mockBackend) die() {
	_ = m.Listener.Close() // Before the connections, so that none is made again.
	m.CloseClientConnections()
}

// register waits until the backend is discovered and proxied.
func (m *mockBackend) register(s *harness.Server, annotations string) {
	s.Admin.Create(harness.APIServices, fmt.Sprintf(`{metadata: {name: v1.%s, annotations: {%s}}, spec: {group: %[1]s, version: v1,
  groupPriorityMinimum: 100, versionPriority: 1, insecureSkipTLSVerify: true, service: {namespace: mocks, name: %[3]s}}}`, m.group(), annotations, m.name))
	s.Admin.AwaitCode(http.StatusOK, m.root())
	m.awaitFreshness(s.Admin, "Current")
}

func (m *mockBackend) awaitFreshness(c *harness.Client, freshness string) {
	listed := regexp.MustCompile(`"name":"` + m.group() + `".*?"freshness":"(\w+)"`)
	aggregated(c).Await("/apis", m.group()+" to be "+freshness, func(r harness.Response) bool {
		match := listed.FindStringSubmatch(r.Body)
		return match != nil && match[1] == freshness
	})
}

const openToProjects = "discovery.miloapis.com/parent-contexts: 'Platform,Project'"
