// Package etcdclient holds the server's own dealings with any etcd, embedded or outside.
package etcdclient

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	grpcprom "github.com/grpc-ecosystem/go-grpc-middleware/providers/prometheus"
	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apiserver/pkg/server/egressselector"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/component-base/tracing"
)

// New returns a client that is configured as upstream's storage clients are. Upstream makes one
// for each version of each resource, and does not export how. The whole server shares this one.
func New(c storagebackend.TransportConfig) (*kubernetes.Client, error) {
	config := clientv3.Config{
		Endpoints: c.ServerList,
		// As short as gRPC allows, because a member that hangs keeps the requests that were sent to it until then.
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 10 * time.Second,
		Logger: zap.NewNop(), // Callers report the errors that matter.
	}
	if c.CertFile != "" || c.KeyFile != "" || c.TrustedCAFile != "" {
		var err error
		config.TLS, err = (transport.TLSInfo{CertFile: c.CertFile, KeyFile: c.KeyFile, TrustedCAFile: c.TrustedCAFile}).ClientConfig()
		if err != nil {
			return nil, err
		}
	}
	counts := sharedCounts()
	reconnect := backoff.DefaultConfig
	reconnect.MaxDelay = time.Second // After a long outage, the default would add up to two minutes to it.
	config.DialOptions = []grpc.DialOption{
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second}),
		grpc.WithChainUnaryInterceptor(counts.UnaryClientInterceptor()), grpc.WithChainStreamInterceptor(counts.StreamClientInterceptor()),
	}
	if c.TracerProvider != nil {
		spans := otelgrpc.NewClientHandler(otelgrpc.WithPropagators(tracing.Propagators()), otelgrpc.WithTracerProvider(c.TracerProvider))
		config.DialOptions = append(config.DialOptions, grpc.WithStatsHandler(spans))
	}
	if c.EgressLookup != nil {
		dial, err := c.EgressLookup(egressselector.Etcd.AsNetworkContext())
		if err != nil {
			return nil, err
		}
		if dial != nil {
			config.DialOptions = append(config.DialOptions, grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
				return dial(ctx, "tcp", address)
			}))
		}
	}
	return kubernetes.New(config)
}

// CheckEndpoints refuses what an unset variable leaves of --etcd-servers.
func CheckEndpoints(endpoints []string) error {
	if len(endpoints) == 0 || slices.ContainsFunc(endpoints, func(endpoint string) bool { return strings.TrimSpace(endpoint) == "" }) {
		return errors.New("--etcd-servers is blank, or has a blank entry")
	}
	return nil
}

// sharedCounts returns the grpc_client_* metrics, which upstream registers for its own clients of etcd.
func sharedCounts() *grpcprom.ClientMetrics {
	counts := grpcprom.NewClientMetrics()
	var registered prometheus.AlreadyRegisteredError
	if errors.As(legacyregistry.Registerer().Register(counts), &registered) {
		return registered.ExistingCollector.(*grpcprom.ClientMetrics)
	}
	return counts
}

// IsAway reports whether err means that etcd did not answer, and not that it refused.
func IsAway(err error) bool {
	var etcdErr rpctypes.EtcdError
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) ||
		errors.As(err, &etcdErr) && etcdErr.Code() == codes.Unavailable || status.Code(err) == codes.Unavailable
}
