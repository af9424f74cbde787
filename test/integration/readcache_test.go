package integration_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const readCacheOn = "--feature-gates=BackendReadCache=true"

// anyVersion is the only kind of read that the cache may answer.
const anyVersion = "?resourceVersion=0"

func isHit(r harness.Response) bool { return r.Header.Get("X-Cache") == "HIT" }

func TestTheReadCacheAnswersAsTheBackendDoes(t *testing.T) {
	t.Parallel()
	s, _ := harness.StartWithExampleBackend(t, readCacheOn)
	acme, random := s.Organization("acme", "alice"), rand.New(rand.NewPCG(2026, 5))
	tenants := []*harness.Client{acme.Project("a"), acme.Project("b"), s.Admin}
	const everywhere = "/apis/notes.example.com/v1/notes"
	for _, c := range tenants {
		c.Create(namespaces, named("default-2"))
		c.Create(strings.Replace(harness.Notes, "default", "default-2", 1), named("n0"))
	}
	reads := []string{harness.Notes + "/n0?", harness.Notes + "/n1?", harness.Notes + "?", everywhere + "?", everywhere + "?fieldSelector=metadata.name!=n1&",
		everywhere + "?fieldSelector=metadata.namespace=default&"}
	for _, selector := range []string{"r in (x,y)", "r notin (x)", "r!=x", "r", "!r", "r=x"} {
		reads = append(reads, harness.Notes+"?labelSelector="+url.QueryEscape(selector)+"&")
	}
	// A list's own resourceVersion is etcd's, which other tenants move.
	listVersion := regexp.MustCompile(`"metadata":\{"resourceVersion":"\d+"\}`)
	hits := 0
	compare := func(c *harness.Client) {
		for _, read := range reads {
			// The cache passes on a parameter that it does not know, and the backend ignores this one.
			cached, direct := c.Do(http.MethodGet, read+"resourceVersion=0", ""), c.Do(http.MethodGet, read+"uncached", "")
			require.False(t, isHit(direct))
			require.Equal(t, direct.Code, cached.Code, read)
			require.JSONEq(t, listVersion.ReplaceAllString(direct.Body, `"metadata":{}`), listVersion.ReplaceAllString(cached.Body, `"metadata":{}`), read)
			if isHit(cached) {
				hits++
			}
		}
	}
	for step := range 24 {
		c, name := tenants[random.IntN(len(tenants))], fmt.Sprint("n", random.IntN(3))
		c.Await(harness.Notes+anyVersion, "a hit", isHit)
		body := fmt.Sprintf("{metadata: {name: %s, labels: {%s}}, text: step-%d}", name, []string{"r: x", "r: z", ""}[random.IntN(3)], step)
		switch exists := c.Do(http.MethodGet, harness.Notes+"/"+name, "").Code == http.StatusOK; {
		case !exists:
			c.Create(harness.Notes, body)
		case random.IntN(3) == 0:
			c.Delete(harness.Notes + "/" + name)
		default:
			c.Want(http.StatusOK, http.MethodPut, harness.Notes+"/"+name, body)
		}
		compare(c)
		c.Await(harness.Notes+anyVersion, "a hit", isHit)
		compare(c)
	}
	assert.Greater(t, hits, 200)
	assert.GreaterOrEqual(t, s.Admin.Metric("tenantplane_backend_read_cache_hits_total"), float64(hits))
	s.As("bob").InProject("a").Want(http.StatusForbidden, http.MethodGet, harness.Notes+anyVersion, "")

	const service = harness.APIServices + "/v1.notes.example.com"
	tenants[0].Await(harness.Notes+anyVersion, "a hit", isHit)
	s.Admin.With("Content-Type", jsonPatch).Patch(service+"/status", `[{"op":"add","path":"/status/conditions/-","value":{"type":"Noted","status":"True"}}]`)
	for range 50 {
		require.True(t, isHit(tenants[0].Get(harness.Notes+anyVersion)), "a change of status restarted the cache")
	}
	s.Admin.Patch(service, "spec: {versionPriority: 77}")
	tenants[0].Await(harness.Notes+anyVersion, "a miss", func(r harness.Response) bool { return !isHit(r) })
}

func TestWhatTheReadCacheLeavesToTheBackend(t *testing.T) {
	t.Parallel()
	m, events, breakWatch := newMockBackend(t, "cached"), make(chan string), make(chan struct{})
	resource := func(name, verbs string) string {
		return fmt.Sprintf(`{"name":%q,"kind":"Thing","singularName":"","namespaced":true,"verbs":[%s]}`, name, verbs)
	}
	const all = `"get","list","watch"`
	m.serves(strings.Join([]string{resource("things", all), resource("things/status", `"get"`), resource("things/log", `"get"`),
		resource("excluded", all), resource("denied", all), resource("unwatched", `"get","list"`)}, ","))
	thing := func(version string) string {
		return `{"kind":"Thing","apiVersion":"cached.mock.dev/v1","metadata":{"name":"x","namespace":"default","resourceVersion":"` + version + `"}}`
	}
	m.handle(m.root()+"/things", func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Query().Get("watch") == "" {
			_, _ = fmt.Fprintf(w, `{"kind":"ThingList","apiVersion":"cached.mock.dev/v1","metadata":{"resourceVersion":"1"},"items":[%s]}`, thing("1"))
			return
		}
		for {
			w.(http.Flusher).Flush()
			select {
			case event := <-events:
				_, _ = fmt.Fprintln(w, event)
			case <-breakWatch:
				return
			case <-req.Context().Done():
				return
			}
		}
	})
	m.answers(m.root()+"/denied", http.StatusForbidden, "{}")
	s := harness.Start(t, readCacheOn, m.flag(), "--backend-read-cache-max-informers=2", "--backend-read-cache-idle-timeout=3s")
	acme := s.Organization("acme", "alice")
	a, b := acme.Project("a"), acme.Project("b")
	m.register(s, openToProjects+", tenantplane.io/read-cache-exclude: 'excluded, "+m.root()+"/namespaces/private'")
	s.Admin.AwaitBody(m.apiService(), "NoSpec")
	// Last, because any change to the APIService starts a second informer, and the mock feeds only one watch.
	s.Admin.Patch(m.apiService(), "metadata: {annotations: {tenantplane.io/read-cache: 'true'}}")

	a.Await(m.things()+"/x/status"+anyVersion, "a hit", isHit)
	events <- `{"type":"MODIFIED","object":` + thing("2") + "}"
	a.AwaitBody(m.things()+"/x"+anyVersion, `"resourceVersion":"2"`)

	inDefault := m.root() + "/namespaces/default/"
	for _, test := range []struct{ reason, path, accept string }{
		{"miss", m.things() + "/y" + anyVersion, ""},
		{"resource_version", m.things() + "/x", ""},
		{"resource_version", m.things(), ""},
		{"subresource", m.things() + "/x/log", ""},
		{"unwatchable", inDefault + "unwatched", ""},
		{"excluded", inDefault + "excluded", ""},
		{"excluded", m.root() + "/namespaces/private/things", ""},
		{"format", m.things(), "application/json;as=Table;v=v1;g=meta.k8s.io,application/json"},
		{"format", m.things(), "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io"},
		{"paging", m.things() + "?limit=1", ""},
		{"resource_version", m.things() + "?resourceVersion=1", ""},
		{"selector", m.things() + "?fieldSelector=spec.size=1", ""},
		{"verb", m.things() + "?watch=true", ""},
		{"unsynced", inDefault + "denied" + anyVersion, ""},
		{"unsynced", inDefault + "denied" + anyVersion, ""},
	} {
		count := s.Admin.LateMetric("tenantplane_backend_read_cache_bypasses_total", `reason="`+test.reason+`"`)
		before := count()
		assert.False(t, isHit(a.With("Accept", test.accept).Want(http.StatusNotFound, http.MethodGet, test.path, "")), test)
		assert.InDelta(t, before+1, count(), 0, test)
		a.Do(http.MethodGet, m.things()+anyVersion, "") // Keeps it from going idle.
	}
	b.Want(http.StatusNotFound, http.MethodGet, m.things()+anyVersion, "")
	assert.InDelta(t, 1, s.Admin.Metric("tenantplane_backend_read_cache_bypasses_total", `reason="full"`), 0)
	asked := func(resource string) int {
		return len(m.received(func(req *http.Request) bool { return req.URL.Path == m.root()+"/"+resource }))
	}
	assert.Zero(t, asked("unwatched")+asked("excluded"))
	assert.Equal(t, 1, asked("denied"), "a failed informer is not retried in a loop")

	m.answers(m.root()+"/things", http.StatusInternalServerError, "{}")
	close(breakWatch)
	a.AwaitCode(http.StatusNotFound, m.things()+"/x"+anyVersion)
	s.Admin.AwaitBody("/metrics", "tenantplane_backend_read_cache_informers 0")
}
