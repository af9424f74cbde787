package integration_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestABackendsObjectsAreAdmittedAsOthersAre(t *testing.T) {
	t.Parallel()
	s, _ := harness.StartWithExampleBackend(t)
	a, b := twoStrangers(s)
	notesInTeam := strings.Replace(harness.Notes, "default", "team", 1)
	const note = "{apiVersion: notes.example.com/v1, kind: Note, metadata: {name: x}}"
	assert.Contains(t, a.Want(http.StatusNotFound, http.MethodPost, notesInTeam, note).Field("message"), `namespaces "team" not found`)
	a.With("Content-Type", "application/apply-patch+yaml").Want(http.StatusNotFound, http.MethodPatch, notesInTeam+"/x?fieldManager=test", note)

	// Each project's own namespace decides whether the platform's policy applies.
	a.Create(namespaces, "metadata: {name: team, labels: {strict: 'yes'}}")
	b.Create(namespaces, named("team"))
	s.Admin.Create(validatingPolicies, fmt.Sprintf("{metadata: {name: short}, spec: {%s, validations: [{expression: \"object.metadata.name != 'bad'\"}]}}",
		strings.Replace(matching("notes"), "operations: ['*']", "operations: [CREATE]", 1)))
	s.Admin.Create(validatingBindings,
		"{metadata: {name: short}, spec: {policyName: short, validationActions: [Deny], matchResources: {namespaceSelector: {matchLabels: {strict: 'yes'}}}}}")
	harness.Until(t, "the policy to hold", func() bool {
		return strings.Contains(a.Do(http.MethodPost, notesInTeam+"?dryRun=All", named("bad")).Body, "ValidatingAdmissionPolicy 'short'")
	})
	b.Create(notesInTeam, named("bad"))

	a.Create(notesInTeam, held("held"))
	a.Delete(namespaces + "/team")
	assert.Contains(t, a.Want(http.StatusForbidden, http.MethodPost, notesInTeam, note).Body, "being terminated")
	s.Admin.Delete(harness.Projects + "/a")
	assert.Contains(t, a.Want(http.StatusForbidden, http.MethodPost, harness.Notes, note).Body, "takes no new objects")
	a.Patch(notesInTeam+"/held", release)
	s.Admin.AwaitCode(http.StatusNotFound, harness.Projects+"/a")
}
