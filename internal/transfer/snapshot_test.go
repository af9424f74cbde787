package transfer

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestASnapshotRefusesWhatNoServerWouldTake(t *testing.T) {
	const rbac = "apiVersion: rbac.authorization.k8s.io/v1, "
	for object, refusal := range map[string]string{
		"{" + rbac + "kind: ClusterRoleBinding, metadata: {name: x}, subjects: [null]}": "subjects has an empty item",
		"{apiVersion: v1, kind: ConfigMapList, items: []}":                              "no kind of object",
		"{apiVersion: v1, kind: List, items: null}":                                     "no kind of object",
	} {
		assert.ErrorContains(t, addAll(t, NewSnapshotInMemory(1<<10), object), refusal, object)
	}
}
