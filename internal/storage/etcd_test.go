package storage_test

import (
	"sync/atomic"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"k8s.io/apiserver/pkg/storage/etcd3/testserver"
)

// startEtcd runs a real etcd whose watches always carry previous values.
//
// etcd 3.7 starts a watcher before it notes that the watcher wants them, so an event in
// that instant goes without. Upstream then ends the watch with an error. A client lists
// again, but upstream's suite, which writes just as it starts to watch, fails.
func startEtcd(t *testing.T) *clientv3.Client {
	var client atomic.Pointer[clientv3.Client]
	config := testserver.NewTestConfig(t)
	config.TickMs, config.ElectionMs = 10, 50 // With no peer, the election only delays the start.
	config.GRPCAdditionalServerOptions = []grpc.ServerOption{grpc.ChainStreamInterceptor(
		func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			return next(server, withPreviousValues{ServerStream: stream, client: client.Load()})
		})}
	client.Store(testserver.RunEtcd(t, config).Client)
	return client.Load()
}

type withPreviousValues struct {
	grpc.ServerStream
	client *clientv3.Client
}

func (s withPreviousValues) SendMsg(message any) error {
	response, _ := message.(*etcdserverpb.WatchResponse)
	for _, event := range response.GetEvents() {
		if event.PrevKv == nil && event.Kv.CreateRevision != event.Kv.ModRevision {
			previous, err := s.client.Get(s.Context(), string(event.Kv.Key), clientv3.WithRev(event.Kv.ModRevision-1))
			if err != nil {
				return err
			}
			event.PrevKv = previous.Kvs[0]
		}
	}
	return s.ServerStream.SendMsg(message)
}
