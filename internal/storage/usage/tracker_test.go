package usage

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/storage/etcd3/testserver"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestEveryKeyIsCountedOnceAcrossPages(t *testing.T) {
	const maxTxnOps = 128
	keysPage = 2*valuesPage + 1
	client := testserver.RunEtcd(t, nil).Client
	stored := map[string]int64{"a": valuesPage + 1, "b": keysPage, "c": 1}
	var puts []clientv3.Op
	for project, objects := range stored {
		for i := range objects {
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("/registry/secrets/%s/default/%d", project, i), "123"))
		}
	}
	for batch := range slices.Chunk(puts, maxTxnOps) {
		_, err := client.Txn(t.Context()).Then(batch...).Commit()
		require.NoError(t, err)
	}

	tracker := NewTracker(client, "/registry")
	go tracker.Run(t.Context())
	require.Eventually(t, tracker.HasSynced, time.Minute, 10*time.Millisecond)
	for project, objects := range stored {
		amount, _ := tracker.Totals(scope.ForProject(project), kinds.Secrets)
		assert.Equal(t, Amount{Objects: objects, Bytes: 3 * objects}, amount, project)
	}
}
