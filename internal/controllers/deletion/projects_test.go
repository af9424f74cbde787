package deletion

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	metadatafake "k8s.io/client-go/metadata/fake"

	"github.com/tenantplane/tenantplane/internal/storage/storagetest"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
)

func object(kind, namespace, name string) *metav1.PartialObjectMetadata {
	typed := metav1.TypeMeta{APIVersion: "v1", Kind: kind}
	switch kind {
	case "Widget":
		typed.APIVersion = "example.com/v1"
	case "ClusterRoleBinding":
		typed.APIVersion = rbacv1.SchemeGroupVersion.String()
	}
	return &metav1.PartialObjectMetadata{TypeMeta: typed, ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name)}}
}

func TestTheOrderInWhichAProjectIsEmptied(t *testing.T) {
	for name, test := range map[string]struct {
		isStuck, isLive bool
		deleted         []string
	}{
		"nothing holds it up":                  {deleted: []string{"widgets", "secrets", "namespaces", "clusterrolebindings"}},
		"a finalizer keeps the Secrets":        {isStuck: true, deleted: []string{"namespaces"}},
		"a later project of the name is there": {isLive: true},
	} {
		t.Run(name, func(t *testing.T) {
			project, widget := object("Project", "", "web"), object("Widget", "ns", "w")
			if !test.isLive {
				project.DeletionTimestamp = new(metav1.Now())
			}
			if test.isStuck {
				widget.DeletionTimestamp, widget.Finalizers = new(metav1.Now()), []string{"example.com/cleanup"}
			}
			secret, namespace, binding := object("Secret", "ns", "s"), object("Namespace", "", "ns"), object("ClusterRoleBinding", "", "b")
			scheme := metadatafake.NewTestScheme()
			require.NoError(t, metav1.AddMetaToScheme(scheme))
			client := metadatafake.NewSimpleMetadataClient(scheme, widget, secret, namespace, binding)
			tenancy := storagetest.Tenancy(t, map[string]metav1.Object{
				"resourcemanager.miloapis.com/projects/web": project,
				"example.com/widgets/web/ns/w":              widget, "secrets/web/ns/s": secret, "namespaces/web/ns": namespace, "clusterrolebindings/web/b": binding,
			}, tenantstest.Resolver(t, tenantstest.CRD("Widget", "v1")))

			left, outcome := Emptier{Tenancy: tenancy, Client: client}.EmptyProject(t.Context(), "web")
			var deleted []string
			for _, action := range client.Actions() {
				if action.GetVerb() == "delete" {
					deleted = append(deleted, action.GetResource().Resource)
				}
			}
			assert.Equal(t, test.deleted, deleted)
			require.Error(t, outcome, "etcd still holds objects, so nothing may be purged")
			if test.isStuck {
				assert.Equal(t, []string{"widgets.example.com ns/w (finalizers: example.com/cleanup)"}, left)
			}
		})
	}
}

func TestWaitingForNamesOnlyTheFirst(t *testing.T) {
	assert.Equal(t, "waiting for "+strings.Repeat("x; ", MaxNamed)+"and 2 more", WaitingFor(slices.Repeat([]string{"x"}, MaxNamed+2)...))
}
