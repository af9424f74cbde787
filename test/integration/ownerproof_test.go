package integration_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// awaitCollector returns once the collector has dealt with a deletion that came after everything so far.
func awaitCollector(c *harness.Client) {
	secretKind.create(c, "canary", "", configMapKind.create(c, "canary", ""))
	c.Delete(configMaps + "/canary")
	c.AwaitCode(http.StatusNotFound, secrets+"/canary")
}

func TestABackendThatMisbehavesCostsNoDependentItsLife(t *testing.T) {
	t.Parallel()
	const dependents = 20
	m := newMockBackend(t, "owner")
	s := harness.Start(t, m.flag())
	a := s.Organization("acme", "alice").Project("a")
	m.register(s, openToProjects)
	serveOwner := func() {
		m.answers(m.things()+"/owner", http.StatusOK, `{"apiVersion":"owner.mock.dev/v1","kind":"Thing","metadata":{"name":"owner","uid":"its-uid"}}`)
	}
	serveOwner()
	for i := range dependents {
		configMapKind.create(a, fmt.Sprint("d", i), "", "{apiVersion: owner.mock.dev/v1, kind: Thing, name: owner, uid: its-uid}")
	}
	round := 0
	patchAll := func() {
		round++
		for i := range dependents {
			a.Do(http.MethodPatch, fmt.Sprint(configMaps, "/d", i), fmt.Sprintf("data: {round: '%d'}", round))
		}
	}

	for name, misbehave := range map[string]func(){
		"a proxy's 404": func() { m.handle(m.things()+"/owner", http.NotFound) },
		"a 404 about no object": func() {
			m.answers(m.things()+"/owner", http.StatusNotFound, `{"apiVersion":"v1","kind":"Status","status":"Failure","code":404,"reason":"NotFound"}`)
		},
		"a 200 with no object": func() { m.answers(m.things()+"/owner", http.StatusOK, `{"apiVersion":"v1","kind":"Gateway"}`) },
	} {
		misbehave()
		patchAll()
		awaitCollector(a)
		require.Len(t, a.Get(configMaps).Names(), dependents, name)
	}

	serveOwner()
	for range 3 {
		var patching sync.WaitGroup
		patching.Go(func() { patchAll(); patchAll(); patchAll() })
		s.Admin.Delete(m.apiService())
		patching.Wait()
		patchAll()
		awaitCollector(a)
		require.Len(t, a.Get(configMaps).Names(), dependents, "a reinstall")
		m.register(s, openToProjects)
	}

	m.answers(m.things()+"/owner", http.StatusNotFound,
		`{"apiVersion":"v1","kind":"Status","status":"Failure","code":404,"reason":"NotFound","details":{"name":"owner","kind":"things"}}`)
	patchAll()
	a.AwaitWithout(configMaps, "its-uid")
}

func TestAWebhookMayCreateADependentOfWhatItIsAdmitting(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a := s.Organization("acme", "alice").Project("a")
	admitting, admit := make(chan metav1.PartialObjectMetadata), make(chan struct{})
	hook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var review admissionv1.AdmissionReview
		var object metav1.PartialObjectMetadata
		assert.NoError(t, json.NewDecoder(req.Body).Decode(&review))
		assert.NoError(t, json.Unmarshal(review.Request.Object.Raw, &object))
		if object.Name == "owner" {
			admitting <- object
			<-admit
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true, Warnings: []string{"hooked/validating"}}
		assert.NoError(t, json.NewEncoder(w).Encode(review))
	}))
	t.Cleanup(hook.Close)
	(&webhook{Server: hook}).register(s, "validating", "", a)

	created := make(chan harness.Response)
	go func() { created <- a.Do(http.MethodPost, configMaps, named("owner")) }()
	a.Create(secrets, dependentOf("dependent", <-admitting))
	awaitCollector(a)
	close(admit)
	require.Equal(t, http.StatusCreated, (<-created).Code)
	awaitCollector(a)
	a.Get(secrets + "/dependent")

	a.Delete(configMaps + "/owner")
	a.AwaitCode(http.StatusNotFound, secrets+"/dependent")
}
