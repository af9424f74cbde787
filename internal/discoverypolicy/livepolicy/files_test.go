package livepolicy

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/discovery"
)

func policyNamed(name string) []byte {
	return []byte("{apiVersion: discovery.miloapis.com/v1alpha1, kind: DiscoveryContextPolicy, metadata: {name: " + name + "}, spec: {rules: []}}")
}

func TestFilesAreReloadedOnceTheyHoldStillAndOnlyIfTheyAreGood(t *testing.T) {
	file := filepath.Join(t.TempDir(), "policy.yaml")
	require.NoError(t, os.WriteFile(file, policyNamed("first"), 0o600))
	files, err := LoadFiles([]string{file})
	require.NoError(t, err)
	policy := New(true, files, tenantstest.Client(t), catalog.New(), tenantstest.Directory(t))
	for _, poll := range []struct {
		written []byte
		inForce string
	}{
		{written: nil, inForce: "first"}, // An editor has emptied it, and has yet to fill it.
		{written: policyNamed("second"), inForce: "first"},
		{written: policyNamed("second"), inForce: "second"},
		{written: policyNamed("Not A Name"), inForce: "second"},
		{written: policyNamed("Not A Name"), inForce: "second"},
	} {
		require.NoError(t, os.WriteFile(file, poll.written, 0o600))
		files.reload(policy)
		require.Len(t, files.policies, 1)
		assert.Equal(t, poll.inForce, files.policies[0].Name)
	}
}

func TestADeletedAnnotationLingers(t *testing.T) {
	widgets := schema.GroupVersionResource{Group: "example.com", Resource: "widgets"}
	hidden := discovery.Extension{Group: widgets.Group, Resource: widgets.Resource, ParentContexts: "Platform"}
	for goneFor, want := range map[time.Duration][]discovery.Extension{-time.Hour: {hidden}, annotationLinger: nil} {
		got, _ := withLingering(nil, map[schema.GroupVersionResource]seenExtension{widgets: {Extension: hidden, goneAt: time.Now().Add(-goneFor)}})
		assert.Equal(t, want, got, goneFor)
	}
}
