package protection

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/storage/storagetest"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestWhatAHolderIsSearchedFor(t *testing.T) {
	annotated := func(name, value string) *metav1.PartialObjectMetadata {
		return &metav1.PartialObjectMetadata{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
			ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "x", UID: "u", Annotations: map[string]string{tenants.ProtectAnnotation: value}},
		}
	}
	going := annotated("going", "true")
	going.DeletionTimestamp = new(metav1.Now())
	guard := &Guard{Tenancy: storagetest.Tenancy(t, map[string]metav1.Object{
		"configmaps/web/kept/x": annotated("kept", "true"), "configmaps/web/free/x": annotated("free", "false"), "configmaps/web/going/x": going,
		"events/web/events/x": annotated("events", "true"), "_own/web/example.com/gizmos/own/x": annotated("own", "true"),
	}, tenantstest.Resolver(t))}
	for _, test := range []struct{ project, namespace, found string }{
		{project: "web", namespace: "kept", found: `configmaps "kept/x" in Project web`},
		{project: "web", namespace: "own", found: `gizmos.example.com "own/x" in Project web`},
		{project: "web", namespace: "free"},
		{project: "web", namespace: "going"},
		{project: "web", namespace: "events"},
		{project: "we"},
	} {
		found, err := guard.findInTenant(t.Context(), scope.ForProject(test.project), test.namespace)
		require.NoError(t, err)
		assert.Equal(t, test.found, found, test)
	}
}
