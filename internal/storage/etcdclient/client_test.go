package etcdclient

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/server/egressselector"
	"k8s.io/apiserver/pkg/storage/etcd3/testserver"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/component-base/metrics/legacyregistry"
)

func TestTheClientGoesThroughTheEgressProxyAndIsCounted(t *testing.T) {
	server := testserver.RunEtcd(t, nil)
	var dials atomic.Int64
	client, err := New(storagebackend.TransportConfig{
		ServerList: server.Endpoints(),
		EgressLookup: func(egressselector.NetworkContext) (utilnet.DialFunc, error) {
			return func(ctx context.Context, network, address string) (net.Conn, error) {
				dials.Add(1)
				return (&net.Dialer{}).DialContext(ctx, network, address)
			}, nil
		},
	})
	require.NoError(t, err)
	defer client.Close()
	_, err = client.Put(t.Context(), "key", "value")
	require.NoError(t, err)
	assert.Positive(t, dials.Load())
	counted, err := testutil.GatherAndCount(legacyregistry.DefaultGatherer, "grpc_client_started_total")
	require.NoError(t, err)
	assert.Positive(t, counted)
}

func TestAWriteDependsOnItsTenantsLifetime(t *testing.T) {
	server := testserver.RunEtcd(t, nil)
	created, err := server.Put(t.Context(), "project", "first")
	require.NoError(t, err)
	kv := WithinLifetimes(server.KV, func(context.Context) Lifetime { return Lifetime{Key: "project", Revision: created.Header.Revision} })
	write := func() error {
		_, err := kv.Txn(t.Context()).Then(clientv3.OpPut("object", "")).Commit()
		return err
	}
	_, err = server.Put(t.Context(), "project", "edited")
	require.NoError(t, err)
	require.NoError(t, write())

	_, err = server.Delete(t.Context(), "project")
	require.NoError(t, err)
	_, err = server.Put(t.Context(), "project", "second")
	require.NoError(t, err)
	assert.True(t, apierrors.IsNotFound(write()))
	_, err = kv.Get(t.Context(), "object")
	assert.True(t, apierrors.IsNotFound(err))
}
