package integration_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestThePluginRefusesAFlagThatItWouldIgnore(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	web := s.Organization("acme", "alice").Project("web")
	p := plugin{t: t, kubeconfig: s.Admin.Kubeconfig()}
	for _, line := range []string{
		"delete web -n shop", "list -n shop", "members --project web -n shop", "usage web -n shop", "create db --organization acme -n shop",
		"create db --organization acme --exclude secrets", "suspend web --reason Abuse --organization other", "resume web -n shop",
		"export web -f /dev/null --organization other", "usage web --project db",
	} {
		assert.Contains(t, p.fails(line), "cannot be used here", line)
	}
	assert.Contains(t, p.fails("grant view user bob --project web --organization other"), "not both")
	web.Create(configMaps, named("still-here"))
}

func TestThePluginPrintsATenantsTextAsText(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	web := s.Organization("acme", "alice").Project("web")
	p := plugin{t: t, kubeconfig: s.Admin.Kubeconfig()}
	p.run("grant view user auth0|12345 --project web")
	p.run("grant edit user auth0|12345 --project web")
	assert.Contains(t, p.run("revoke edit user auth0|12345 --project web"), "remove-member 'auth0|12345'")

	web.Create(clusterRoles, `{"metadata":{"name":"a\u001b[2J\nProject web is deleted.","finalizers":["example.com/hold"]}}`)
	said := p.fails("delete web --timeout 5s")
	assert.Contains(t, said, `a\x1b[2J\nProject`)
	assert.NotContains(t, said, "\x1b")
}

func TestAPlanIsNotMisread(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	for limits, want := range map[string]string{"bytes: ": "spec.limits.bytes: Required value", "bytes: 10MB": "spec.limits.bytes: Invalid value", "objects: {secrets: }": "objects.secrets"} {
		assert.Contains(t, s.Admin.Want(http.StatusUnprocessableEntity, http.MethodPost, plans, planManifest("small", limits)).Body, want)
	}
	s.Admin.Create(plans, planManifest("small", "bytes: 10M"))
	s.Admin.Patch(plans+"/small", "spec: {limits: {bytes: null}}")
}

func TestADeletionLeavesAControllerWhatItNeeds(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	widgets, web := defineWidgets(s), s.Organization("acme", "alice").Project("web")
	web.Create(widgets, widget("name: bucket, finalizers: ["+hold+"]"))
	for _, collection := range []string{secrets, configMaps, leases} {
		web.Create(collection, named("needed"))
	}
	s.Admin.Create(suspensions, suspension("unpaid", "web", "Billing"))
	assertSuspended(t, web, http.MethodPatch, leases+"/needed", "spec: {holderIdentity: me}")

	s.Admin.Delete(harness.Projects + "/web")
	s.Admin.AwaitBody(harness.Projects+"/web", "default/bucket")
	web.Get(secrets + "/needed")
	web.Get(configMaps + "/needed")
	web.Patch(leases+"/needed", "spec: {holderIdentity: me}")
	web.Patch(widgets+"/bucket", release)
	s.Admin.AwaitCode(http.StatusNotFound, harness.Projects+"/web")
}

func TestEventsHaveRoomOfTheirOwn(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-project-bytes=200Ki", "--max-organization-bytes=200Ki", "--max-objects-per-kind=50")
	web := s.Organization("acme", "alice").Project("web")
	const events = namespaces + "/default/events"
	for size, limit := range map[int]int{10: 50, 20_000: 13} {
		for i := range 80 {
			web.Create(events, fmt.Sprintf("{metadata: {name: e%02d}, involvedObject: {namespace: default}, message: %s}", i, strings.Repeat("x", size)))
		}
		kept := web.Get(events).Names()
		assert.LessOrEqual(t, len(kept), limit)
		assert.Subset(t, kept, []string{"e70", "e79"}, "the oldest go first")
		web.Create(configMaps, holding("fix", 150_000))
		web.Delete(configMaps)
		web.Delete(events)
	}
}
