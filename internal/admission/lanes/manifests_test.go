package lanes

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestALaneAddedWhileManifestsAreBrokenStartsFromTheLastGoodOnes(t *testing.T) {
	var m manifests
	broken := errors.New("broken")
	failure, good := broken, []*registrationv1.MutatingWebhookConfiguration{{Webhooks: []registrationv1.MutatingWebhook{
		{NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"colour": "red"}}},
	}}}
	newLane := func() func(string) ([]*registrationv1.MutatingWebhookConfiguration, string, error) {
		return notingWebhooks(&m, &m.mutatingWebhooks, func(string) ([]*registrationv1.MutatingWebhookConfiguration, string, error) {
			if failure != nil {
				return nil, "", failure
			}
			return good, "hash", nil
		})
	}
	first := newLane()
	_, _, err := first("dir")
	require.ErrorIs(t, err, broken, "the server must not start with broken files")

	failure = nil
	_, _, err = first("dir")
	require.NoError(t, err)

	failure = broken
	_, _, err = first("dir")
	require.ErrorIs(t, err, broken, "a failed reload is reported")
	loaded, _, err := newLane()("dir")
	require.NoError(t, err)
	assert.Equal(t, good, loaded)

	var needed needs
	m.addTo(&needed)
	assert.Equal(t, []string{"colour"}, needed.labels)
}
