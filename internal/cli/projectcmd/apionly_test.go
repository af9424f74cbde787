package projectcmd

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheAPIHalfOfAChart(t *testing.T) {
	for kind, isKept := range map[string]bool{
		"v1 ConfigMap": true, "v1 ServiceAccount": true, "v1 Namespace": true, "rbac.authorization.k8s.io/v1 ClusterRole": true,
		"apiextensions.k8s.io/v1 CustomResourceDefinition": true, "admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy": true,
		"cert-manager.io/v1 Issuer": true, "apps/v1 Deploymnet": true,
		"apps/v1 Deployment": false, "v1 Service": false, "batch/v1 Job": false, "policy/v1 PodDisruptionBudget": false,
		"admissionregistration.k8s.io/v1 MutatingWebhookConfiguration": false, "apiregistration.k8s.io/v1 APIService": false,
	} {
		apiVersion, name, _ := strings.Cut(kind, " ")
		object := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: x}, size: 9007199254740993, text: 'no'}", apiVersion, name)
		for _, manifest := range []string{"# Only a comment.\n---\n" + object, "apiVersion: v1\nkind: List\nitems: [" + object + "]"} {
			kept, leftOut, err := apiHalfOf([]byte(manifest))
			require.NoError(t, err, kind)
			if isKept {
				assert.Equal(t, fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata:\n  name: x\nsize: 9007199254740993\ntext: \"no\"\n", apiVersion, name), string(kept))
				assert.Empty(t, leftOut)
			} else {
				assert.Empty(t, kept)
				assert.Equal(t, []string{name + " x"}, leftOut)
			}
		}
	}
}

func TestManifestsThatWouldLoseAnObjectAreRefused(t *testing.T) {
	for manifest, refusal := range map[string]string{
		"apiVersion: v1\nkind: ConfigMap\napiVersion: v1\nkind: Service": "put a line of ---",
		"apiVersion: v1\nkind: ConfigMap\n---\nPulled: a chart":          "document 2 is no object",
	} {
		_, _, err := apiHalfOf([]byte(manifest))
		assert.ErrorContains(t, err, refusal)
	}
}
