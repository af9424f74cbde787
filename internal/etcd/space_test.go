package etcd_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/etcd"
)

func TestALargeDatabaseKeepsItsHistoryUntilThatTakesRoom(t *testing.T) {
	const quota, valueBytes = 32 << 20, 100_000
	embedded, err := etcd.Start(t.Context(), datadir.Dir(t.TempDir()), quota)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, embedded.Close()) })
	client, err := etcd.NewClient(storagebackend.TransportConfig{ServerList: []string{embedded.Endpoint}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })

	put := func(key string, size int) int64 {
		response, err := client.Put(t.Context(), key, strings.Repeat("x", size))
		require.NoError(t, err)
		return response.Header.Revision
	}
	reclaimer := &etcd.Reclaimer{Client: client}
	writeAndReclaim := func() {
		for range 3 {
			put("small", 1)
			// It commits, so that the size which etcd reports is up to date.
			_, err := client.Defragment(t.Context(), embedded.Endpoint)
			require.NoError(t, err)
			require.NoError(t, reclaimer.Reclaim(t.Context()))
		}
	}
	readAt := func(revision int64) error {
		_, err := client.Get(t.Context(), "small", clientv3.WithRev(revision))
		return err
	}

	for i := range quota / valueBytes * 72 / 100 {
		put(fmt.Sprint("live-", i), valueBytes)
	}
	writeAndReclaim()
	pagedList := put("small", 1)
	writeAndReclaim()
	require.NoError(t, readAt(pagedList))

	for range quota / valueBytes / 10 {
		put("live-0", valueBytes)
	}
	writeAndReclaim()
	assert.ErrorIs(t, readAt(pagedList), rpctypes.ErrCompacted)
}
