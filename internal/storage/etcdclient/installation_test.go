package etcdclient

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhoseDataAServerOpens(t *testing.T) {
	ours, known := contents{installation: "a", isTenantplanes: true}, Expectation{Installation: "a"}
	for name, test := range map[string]struct {
		found    contents
		expected Expectation
		refusal  string
	}{
		"a first start":                         {found: contents{isEmpty: true}},
		"a new replica":                         {found: ours},
		"a restart":                             {found: ours, expected: known},
		"an earlier release's snapshot":         {found: contents{isTenantplanes: true}, expected: known},
		"embedded etcd's first start, cut off":  {expected: Expectation{IsEmbedded: true}},
		"some other program's keys":             {refusal: "not tenantplane's"},
		"a cluster that release 2 has run on":   {found: contents{isTenantplanes: true, isKubernetes: true}, refusal: "Kubernetes cluster"},
		"another prefix, or an etcd that's new": {found: contents{isEmpty: true}, expected: known, refusal: "it is empty"},
		"another installation":                  {found: ours, expected: Expectation{Installation: "b"}, refusal: "another installation"},
		"half a move":                           {found: contents{isTenantplanes: true, isMoving: true}, refusal: "did not finish"},
	} {
		if err := test.found.check(test.expected); test.refusal == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorContains(t, err, test.refusal, name)
		}
	}
}
