package integration_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	thingsCRD = harness.CRDs + "/things.example.com"
	jsonPatch = "application/json-patch+json"
)

// operate runs an operator's command against a server, and wants an exit code.
func operate(t *testing.T, s *harness.Server, code int, command string) harness.Result {
	t.Helper()
	result := apiserver(t, append(strings.Fields(command), "--kubeconfig", s.Kubeconfig())...)
	require.Equal(t, code, result.Code, result.Stderr)
	return result
}

// TestRotatingTheEncryptionKey follows the runbook.
func TestRotatingTheEncryptionKey(t *testing.T) {
	t.Parallel()
	s := harness.New(t, enforcementOn)
	s.Start(harness.EncryptWith(t, "old"))
	a, b := twoStrangers(s)
	doomed := a.In(scope.ForOrganization("acme")).Project("doomed")
	everyone := []*harness.Client{s.Admin, a, b, doomed}
	for _, c := range everyone {
		c.Create(secrets, "{metadata: {name: x, finalizers: ["+hold+"]}, stringData: {k: precious}}")
	}
	s.Admin.Patch(harness.Projects+"/a", "metadata: {annotations: {tenantplane.io/max-bytes: '1'}}")
	s.Admin.Delete(harness.Projects + "/doomed")
	s.Admin.AwaitBody(harness.Projects+"/doomed", hold)
	s.Admin.Create(harness.Policies, policyManifest("hide", "{rules: [{group: '', resources: [secrets], contexts: [Platform]}]}"))
	restart := func(keys ...string) {
		require.Zero(t, s.Stop())
		s.Start(harness.EncryptWith(t, keys...))
	}

	restart("new", "old")
	assert.Regexp(t, `secrets +v1 +aesgcm/old \(old\) +4`, operate(t, s, 0, "storage status").Stdout)
	assert.Equal(t, "Migrated 4 secrets.\n", operate(t, s, 0, "migrate secrets").Stdout)
	status := operate(t, s, 0, "storage status").Stdout
	assert.Regexp(t, `secrets +v1 +aesgcm/new +4`, status)
	assert.NotContains(t, status, "aesgcm/old")

	restart("new")
	s.Admin.Delete(harness.Policies + "/hide")
	for _, c := range everyone {
		assert.Equal(t, base64.StdEncoding.EncodeToString([]byte("precious")), c.AwaitCode(http.StatusOK, secrets+"/x").Field("data", "k"))
	}
	assert.Contains(t, operate(t, s, 1, "migrate secret").Stderr, "stores no resource named secret")
}

// TestRetiringACRDVersion follows the runbook.
func TestRetiringACRDVersion(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, b := twoStrangers(s)
	defineThings(t, s, refuseBadThings)
	for _, c := range []*harness.Client{s.Admin, a, b} {
		c.Create(thingsV1, thing("v1", "x", ""))
	}
	b.Create(thingsV1, thing("v1", "bad", "spec: {bad: true}"))
	s.Admin.With("Content-Type", jsonPatch).Patch(thingsCRD,
		`[{"op":"replace","path":"/spec/versions/0/storage","value":false},{"op":"replace","path":"/spec/versions/1/storage","value":true}]`)

	refusal := s.Admin.Want(http.StatusForbidden, http.MethodPatch, thingsCRD+"/status", "status: {storedVersions: [v2]}")
	assert.Contains(t, refusal.Body, "run `apiserver migrate things.example.com` first")
	assert.Contains(t, operate(t, s, 1, "migrate things.example.com").Stderr, `cannot rewrite 1 objects: things.example.com "default/bad" in Project b`)
	awaitMetric(t, s, isPositive, "tenantplane_failed_migrations")
	assert.Regexp(t, `things.example.com +v1 +none +1\nthings.example.com +v2 +none +3`, operate(t, s, 0, "storage status").Stdout)

	b.Delete(thingsV1 + "/bad")
	operate(t, s, 0, "migrate things.example.com")
	awaitMetric(t, s, isZero, "tenantplane_failed_migrations")
	assert.Equal(t, "[v2]", s.Admin.Get(thingsCRD).Field("status", "storedVersions"))
	s.Admin.With("Content-Type", jsonPatch).Patch(thingsCRD, `[{"op":"remove","path":"/spec/versions/0"}]`)
	s.Admin.AwaitCode(http.StatusNotFound, thingsV1)
	for _, c := range []*harness.Client{s.Admin, a, b} {
		assert.Equal(t, []string{"x"}, c.Get(thingsV2).Names())
	}
}

func TestACRDThatWaitsSaysForWhatOnlyToThePlatform(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a, b := twoStrangers(s)
	widgets, crd := defineWidgets(s), harness.CRDs+"/widgets.example.com"
	b.Create(widgets, widget("name: private, finalizers: ["+hold+"]"))
	deleteWithProjectsObjects(s, crd)
	s.Admin.AwaitBody(crd, `\"default/private\" in Project b (finalizers: `+hold+")")
	for _, path := range []string{crd, harness.CRDs, harness.CRDs + "?watch=true&timeoutSeconds=1"} {
		seen := a.Get(path).Body
		assert.Contains(t, seen, "Terminating")
		assert.NotContains(t, seen, "private", path)
	}
	b.Patch(widgets+"/private", release)
	s.Admin.AwaitCode(http.StatusNotFound, crd)
}

func TestShippedCRDsCannotBeChanged(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	const crd = harness.CRDs + "/discoverycontextpolicies.discovery.miloapis.com"
	s.Admin.Create(harness.Policies, policyManifest("gold", "{projectSelector: {matchLabels: {tier: gold}}, rules: [{group: '', resources: [secrets], contexts: [Project]}]}"))
	before := s.Admin.Get(crd)
	older := func(metadata string) string {
		return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: discoverycontextpolicies.discovery.miloapis.com, %s},
  spec: {group: discovery.miloapis.com, scope: Cluster, names: {kind: DiscoveryContextPolicy, plural: discoverycontextpolicies},
    versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object}}}}}]}}`, metadata)
	}
	for _, response := range []harness.Response{
		s.Admin.Want(http.StatusOK, http.MethodPut, crd, older("resourceVersion: '"+before.Object().ResourceVersion+"'")),
		s.Admin.Patch(crd, older("")),
		s.Admin.With("Content-Type", "application/apply-patch+yaml").Patch(crd+"?fieldManager=kubectl", older("")),
	} {
		assert.Contains(t, warnings(response), "defined by the server itself")
	}
	assert.Equal(t, before.Body, s.Admin.Get(crd).Body)
	assert.Equal(t, "gold", s.Admin.Patch(harness.Policies+"/gold", "metadata: {labels: {a: b}}").Field("spec", "projectSelector", "matchLabels", "tier"))
}
