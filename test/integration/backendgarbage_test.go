package integration_test

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// ownerKind is a kind whose objects need only metadata.
type ownerKind struct{ apiVersion, kind, path string }

var (
	configMapKind = ownerKind{apiVersion: "v1", kind: "ConfigMap", path: configMaps}
	secretKind    = ownerKind{apiVersion: "v1", kind: "Secret", path: secrets}
	noteKind      = ownerKind{apiVersion: "notes.example.com/v1", kind: "Note", path: harness.Notes}
)

// create returns a blocking reference to the new object.
func (k ownerKind) create(c *harness.Client, name, finalizer string, owners ...string) (reference string) {
	created := c.Create(k.path, fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s, finalizers: [%s], ownerReferences: [%s]}}",
		k.apiVersion, k.kind, name, finalizer, strings.Join(owners, ",")))
	return fmt.Sprintf("{apiVersion: %s, kind: %s, name: %s, uid: %q, blockOwnerDeletion: true}", k.apiVersion, k.kind, name, created.Object().UID)
}

func deleteWith(c *harness.Client, path, policy string) {
	c.Delete(path + "?propagationPolicy=" + policy)
}

func TestOwnerReferencesToAndFromABackend(t *testing.T) {
	t.Parallel()
	s, backend := harness.StartWithExampleBackend(t)
	a, b := twoStrangers(s)
	noteKind.create(b, "bystander", "", configMapKind.create(b, "owner", ""))

	for _, pair := range [][2]ownerKind{{noteKind, secretKind}, {configMapKind, noteKind}, {noteKind, noteKind}} {
		owners, dependents := pair[0], pair[1]
		owner, dependent := owners.path+"/owner", dependents.path+"/dependent"

		dependents.create(a, "dependent", "", owners.create(a, "owner", ""))
		deleteWith(a, owner, "Background")
		a.AwaitCode(http.StatusNotFound, dependent)

		dependents.create(a, "dependent", hold, owners.create(a, "owner", ""))
		deleteWith(a, owner, "Foreground")
		a.AwaitBody(dependent, "deletionTimestamp")
		a.Get(owner)
		a.Patch(dependent, release)
		a.AwaitCode(http.StatusNotFound, owner)

		dependents.create(a, "dependent", "", owners.create(a, "owner", ""))
		deleteWith(a, owner, "Orphan")
		a.AwaitCode(http.StatusNotFound, owner)
		assert.Empty(t, a.Get(dependent).Object().OwnerReferences)
		deleteWith(a, dependent, "Foreground")
		a.AwaitCode(http.StatusNotFound, dependent)
	}

	// The server stops while the backend cannot be swept, and must remember to.
	noteKind.create(a, "late", "", configMapKind.create(a, "orphaning", ""))
	noteKind.create(a, "child", "", noteKind.create(a, "parent", ""))
	a.Delete(harness.Notes + "/parent")
	backend.Signal(syscall.SIGSTOP)
	deleteWith(a, configMaps+"/orphaning", "Orphan")
	s.Kill()
	s.Start()
	a.Get(configMaps + "/orphaning")
	backend.Signal(syscall.SIGCONT)
	a.AwaitCode(http.StatusNotFound, harness.Notes+"/child")
	a.AwaitCode(http.StatusNotFound, configMaps+"/orphaning")
	assert.Empty(t, a.Get(harness.Notes+"/late").Object().OwnerReferences)
	require.Len(t, b.Get(harness.Notes+"/bystander").Object().OwnerReferences, 1)
}

func TestABackendThatMixesTenantsLosesNothingThatAProjectOwns(t *testing.T) {
	t.Parallel()
	m := newMockBackend(t, "mixed")
	s := harness.Start(t, m.flag())
	kept := s.Organization("acme", "alice").Project("a").Create(configMaps, named("owner")).Object()
	item := func(name, uid string) string {
		return fmt.Sprintf(`{"metadata":{"namespace":"default","name":%q,"uid":%[1]q,"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","name":"owner","uid":%q}]}}`, name, uid)
	}
	m.answers(m.root()+"/things", http.StatusOK,
		`{"apiVersion":"mixed.mock.dev/v1","kind":"ThingList","items":[`+item("kept", string(kept.UID))+","+item("garbage", "gone")+"]}")
	m.register(s, "")
	deletesOf := func(name string) int {
		return len(m.received(func(req *http.Request) bool {
			return req.Method == http.MethodDelete && req.URL.Path == m.things()+"/"+name
		}))
	}
	s.Admin.Create(configMaps, named("any"))
	s.Admin.Delete(configMaps + "/any")
	// The mock goes on listing it, so a second delete shows that a whole sweep has ended.
	harness.Until(t, "two sweeps", func() bool { return deletesOf("garbage") > 1 })
	assert.Zero(t, deletesOf("kept"))
}
