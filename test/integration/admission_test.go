package integration_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// webhook allows every ConfigMap with a warning that names the tenant. It holds those whose name starts with "hang".
type webhook struct {
	*httptest.Server
	hanging chan struct{}
	release func()
}

func newWebhook(t *testing.T) *webhook {
	released := make(chan struct{})
	h := &webhook{hanging: make(chan struct{}, 100), release: sync.OnceFunc(func() { close(released) })}
	h.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var review admissionv1.AdmissionReview
		assert.NoError(t, json.NewDecoder(req.Body).Decode(&review))
		if strings.HasPrefix(review.Request.Name, "hang") {
			h.hanging <- struct{}{}
			select {
			case <-released:
			case <-req.Context().Done():
			}
		}
		warning := fmt.Sprint("hooked", req.URL.Path, " in ", review.Request.UserInfo.Extra["iam.miloapis.com/parent-name"])
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true, Warnings: []string{warning}}
		_ = json.NewEncoder(w).Encode(review) // The server may have hung up.
	}))
	t.Cleanup(h.Close)
	t.Cleanup(h.release)
	return h
}

func caBundle(server *httptest.Server) string {
	return base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

// register adds a webhook of a kind, with more fields, and waits until it is called for matching's ConfigMaps.
func (h *webhook) register(s *harness.Server, kind, fields string, matching *harness.Client) (path string) {
	path = admissionConfig + kind + "webhookconfigurations"
	s.Admin.Create(path, fmt.Sprintf(`{metadata: {name: hook}, webhooks: [{name: %[1]s.example.com, sideEffects: None, admissionReviewVersions: [v1], timeoutSeconds: 30,
  clientConfig: {url: "%[2]s/%[1]s", caBundle: %[3]s}, rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}], %[4]s}]}`,
		kind, h.URL, caBundle(h.Server), fields))
	matching.Await(configMaps, "the webhook", func(harness.Response) bool {
		return strings.Contains(warnings(matching.Do(http.MethodPost, configMaps+"?dryRun=All", named("probe"))), "hooked/"+kind)
	})
	return path + "/hook"
}

func warnings(response harness.Response) string {
	return strings.Join(response.Header.Values("Warning"), "\n")
}

func TestWebhooksUseTheProjectsOwnNamespace(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme, hook := s.Organization("acme", "alice"), newWebhook(t)
	a, b := acme.Project("a"), acme.Project("b")
	a.Patch(namespaces+"/default", "metadata: {labels: {checked: 'yes'}}")
	b.Patch(namespaces+"/default", "metadata: {labels: {checked: 'no'}}")
	a.Create(namespaces, "metadata: {name: only-here, labels: {checked: 'yes'}}")
	for _, kind := range []string{"mutating", "validating"} {
		hook.register(s, kind, "namespaceSelector: {matchLabels: {checked: 'yes'}}", a)
	}
	assert.Contains(t, warnings(a.Create(namespaces+"/only-here/configmaps", "metadata: {name: x, annotations: {tenantplane.io/project: b}}")), "hooked/validating in [a]")

	// While a's request is inside the webhook, others ask about a namespace of the same name.
	hung := make(chan harness.Response)
	go func() { hung <- a.Do(http.MethodPost, configMaps, named("hang")) }()
	<-hook.hanging
	var requests sync.WaitGroup
	for i := range 30 {
		requests.Go(func() {
			response := []*harness.Client{a, b, s.Admin}[i%3].Do(http.MethodPost, configMaps, named(fmt.Sprint("x", i)))
			assert.Equal(t, http.StatusCreated, response.Code, response.Body)
			assert.Len(t, response.Header.Values("Warning"), []int{2, 0, 0}[i%3])
		})
	}
	requests.Wait()
	hook.release()
	assert.Len(t, (<-hung).Header.Values("Warning"), 2)
}

func TestCELPoliciesUseTheProjectsOwnNamespace(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	a, b := acme.Project("a"), acme.Project("b")
	a.Create(namespaces, "metadata: {name: team, labels: {checked: 'yes', colour: red}}")
	b.Create(namespaces, "metadata: {name: team, labels: {colour: blue}}")
	s.Admin.Create(configMaps, "{metadata: {name: rules}, data: {banned: bad}}")
	const match = `matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [secrets]}]}`
	s.Admin.Create(admissionConfig+"validatingadmissionpolicies", `{metadata: {name: p}, spec: {`+match+`, paramKind: {apiVersion: v1, kind: ConfigMap},
  validations: [{expression: "object.metadata.name != params.data.banned",
    messageExpression: "namespaceObject.metadata.labels.colour + ' in ' + request.userInfo.extra['iam.miloapis.com/parent-name'][0]"}]}}`)
	bind := func(paramRef string) string {
		return `{metadata: {name: p}, spec: {policyName: p, validationActions: [Deny], paramRef: {name: rules, parameterNotFoundAction: Deny, ` + paramRef + `},
  matchResources: {namespaceSelector: {matchLabels: {checked: "yes"}}}}}`
	}
	assert.Contains(t, warnings(s.Admin.Create(admissionConfig+"validatingadmissionpolicybindings?dryRun=All", bind(""))), "paramRef.namespace")
	s.Admin.Create(admissionConfig+"validatingadmissionpolicybindings", bind("namespace: default"))
	s.Admin.Create(admissionConfig+"mutatingadmissionpolicies", `{metadata: {name: p}, spec: {`+match+`, reinvocationPolicy: Never, mutations: [{patchType: JSONPatch,
  jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/metadata/labels', value: {'colour': namespaceObject.metadata.labels.colour}}]"}}]}}`)
	s.Admin.Create(admissionConfig+"mutatingadmissionpolicybindings", "{metadata: {name: p}, spec: {policyName: p}}")

	const teamSecrets = namespaces + "/team/secrets"
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, a.Do(http.MethodPost, teamSecrets+"?dryRun=All", named("bad")).Body, "red in a")
		assert.Contains(t, b.Do(http.MethodPost, teamSecrets+"?dryRun=All", named("bad")).Body, `"colour":"blue"`)
	})
	assert.Equal(t, "red", a.Create(teamSecrets, named("good")).Object().Labels["colour"])
}

func TestACallerWhoHangsUpIsNoWebhookFailure(t *testing.T) {
	t.Parallel()
	log := filepath.Join(t.TempDir(), "audit.log")
	policy := harness.WriteFile(t, "audit.yaml", auditEverything)
	s := harness.Start(t, "--audit-log-path", log, "--audit-policy-file", policy)
	a, hook := s.Organization("acme", "alice").Project("a"), newWebhook(t)
	const prefix = "apiserver_admission_webhook_"
	failedOpen, rejected := s.Admin.LateMetric(prefix+"fail_open_count"), s.Admin.LateMetric(prefix+"rejection_count")
	failures := func() float64 { return failedOpen() + rejected() }
	audited := func() string {
		records, err := os.ReadFile(log)
		require.NoError(t, err)
		return string(records)
	}

	for _, kind := range []string{"mutating", "validating"} {
		for _, failurePolicy := range []string{"Ignore", "Fail"} {
			registered := hook.register(s, kind, "failurePolicy: "+failurePolicy, a)
			calls, timed := s.Admin.Metric(prefix+"request_total"), s.Admin.Metric(prefix+"admission_duration_seconds_count")
			ctx, hangUp := context.WithCancel(t.Context())
			go func() {
				<-hook.hanging
				hangUp()
			}()
			require.Zero(t, a.DoContext(ctx, http.MethodPost, configMaps, named("hang")).Code)
			harness.Until(t, "the call and its latency to be recorded", func() bool {
				return s.Admin.Metric(prefix+"request_total") > calls && s.Admin.Metric(prefix+"admission_duration_seconds_count") > timed
			})
			assert.Zero(t, failures(), "%s, %s", kind, failurePolicy)

			s.Admin.Delete(registered)
			harness.Until(t, "the webhook to go", func() bool { return warnings(a.Do(http.MethodPost, configMaps+"?dryRun=All", named("probe"))) == "" })
		}
	}
	assert.Empty(t, a.Get(configMaps).Names())
	assert.NotContains(t, audited(), "failed-open")

	registered := hook.register(s, "validating", "failurePolicy: Ignore", a)
	s.Admin.With("Content-Type", "application/json-patch+json").Patch(registered, `[{"op":"replace","path":"/webhooks/0/timeoutSeconds","value":1}]`)
	a.Create(configMaps, named("hang-until-the-timeout"))
	assert.InDelta(t, 1, failures(), 0)
	hook.Close()
	a.Create(configMaps, named("refused"))
	assert.InDelta(t, 2, failures(), 0)
	harness.Until(t, "the audit record", func() bool { return strings.Contains(audited(), "failed-open") })

	s.Admin.With("Content-Type", "application/json-patch+json").Patch(registered, `[{"op":"replace","path":"/webhooks/0/failurePolicy","value":"Fail"}]`)
	harness.Until(t, "the closed webhook to refuse a write", func() bool {
		return a.Do(http.MethodPost, configMaps+"?dryRun=All", named("probe")).Code == http.StatusInternalServerError
	})
	assert.InDelta(t, 1, rejected(), 0)
}
