package harness

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

// EtcdProxy stands between one replica and one member of etcd, and misbehaves as a test tells it to.
type EtcdProxy struct {
	Endpoint string
	// HoldsWatches keeps back what watches are sent, while everything else goes on.
	HoldsWatches atomic.Bool
	// Version, if set, is the one that the member seems to have.
	Version atomic.Pointer[string]

	member *grpc.ClientConn
}

// StartEtcdProxy serves until the test ends.
func StartEtcdProxy(t testing.TB, member string) *EtcdProxy {
	connection, err := grpc.NewClient(strings.TrimPrefix(member, "http://"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &EtcdProxy{Endpoint: "http://" + listener.Addr().String(), member: connection}
	server := grpc.NewServer(grpc.UnknownServiceHandler(p.forward))
	go func() { _ = server.Serve(listener) }() // It returns once the server is stopped.
	t.Cleanup(func() {
		server.Stop()
		assert.NoError(t, connection.Close())
	})
	return p
}

// Flag points a server at the proxy.
func (p *EtcdProxy) Flag() string { return "--etcd-servers=" + p.Endpoint }

// forward passes most messages on as the unknown fields of an empty one.
func (p *EtcdProxy) forward(_ any, client grpc.ServerStream) error {
	ctx := client.Context()
	method, _ := grpc.Method(ctx)
	headers, _ := metadata.FromIncomingContext(ctx)
	member, err := p.member.NewStream(metadata.NewOutgoingContext(ctx, headers), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	go func() {
		for request := (&emptypb.Empty{}); client.RecvMsg(request) == nil && member.SendMsg(request) == nil; {
			request = &emptypb.Empty{}
		}
		_ = member.CloseSend() // It never fails.
	}()
	for {
		var response proto.Message = &emptypb.Empty{}
		status := &etcdserverpb.StatusResponse{}
		if method == etcdserverpb.Maintenance_Status_FullMethodName {
			response = status
		}
		if err := member.RecvMsg(response); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if version := p.Version.Load(); version != nil {
			status.Version = *version
		}
		for method == etcdserverpb.Watch_Watch_FullMethodName && p.HoldsWatches.Load() && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		if err := client.SendMsg(response); err != nil {
			return err
		}
	}
}
