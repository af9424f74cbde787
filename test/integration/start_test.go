package integration_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestTheServerWaitsForEtcd(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t, 1)
	resume := etcd.Pause()
	patient, stopped := harness.New(t, etcd.Flag()), harness.New(t, etcd.Flag())
	for _, s := range []*harness.Server{patient, stopped} {
		s.Launch()
	}
	for _, s := range []*harness.Server{patient, stopped} {
		harness.Until(t, "a word about etcd", func() bool { return strings.Contains(s.Logs(), `"Still starting" part="etcd"`) })
	}
	assert.Zero(t, stopped.Stop())

	resume()
	patient.AwaitReady()
}

func TestReadyzNamesThePartThatItWaitsFor(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	assert.Contains(t, s.Admin.Get("/readyz?verbose").Body, "[+]part/shipped-kinds ok")
	// The demo's organization can then not be made.
	s.Admin.Create(admissionConfig+"validatingadmissionpolicies", `{metadata: {name: never}, spec: {validations: [{expression: "false"}],
  matchConstraints: {resourceRules: [{apiGroups: [resourcemanager.miloapis.com], apiVersions: ["*"], operations: [CREATE], resources: ["*"]}]}}}`)
	s.Admin.Create(admissionConfig+"validatingadmissionpolicybindings", "{metadata: {name: never}, spec: {policyName: never, validationActions: [Deny]}}")
	require.Zero(t, s.Stop())

	s.Launch("--demo")
	verbose := s.Admin.Await("/readyz?verbose", "all but the demo", func(r harness.Response) bool { return strings.Count(r.Body, "[-]") == 2 })
	assert.Contains(t, verbose.Body, "[-]part/demo failed")
	assert.Contains(t, s.Admin.Want(http.StatusInternalServerError, http.MethodGet, "/readyz/tenants", "").Body, "waiting for part demo")
	assert.False(t, s.HasBanner())

	s.Admin.Delete(admissionConfig + "validatingadmissionpolicybindings/never")
	s.AwaitReady()
	s.Admin.Get("/readyz/tenants")
}
