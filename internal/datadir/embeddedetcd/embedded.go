// Package embeddedetcd runs the etcd inside the server, reclaims its space, and backs it up.
package embeddedetcd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/proxy/grpcproxy/adapter"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/datadir"
)

const (
	memberName = "tenantplane"
	// peerURL only names the one member. Nothing listens on it, and nothing dials it.
	peerURL = "http://localhost:2380"

	// maxSocketPath is macOS's limit, which is a little below Linux's.
	maxSocketPath = 103
	tempPrefix    = "tenantplane-etcd-"
)

// Embedded is a one-member etcd that other processes reach only through a Unix socket.
type Embedded struct {
	// Endpoint is the socket's URL.
	Endpoint string

	etcd *embed.Etcd
	dir  datadir.Dir
	logs zap.AtomicLevel
}

// Start returns once etcd serves. The caller must hold the directory's lock.
func Start(ctx context.Context, dir datadir.Dir, quotaBytes int64) (*Embedded, error) {
	socket, err := placeSocket(dir)
	if err != nil {
		return nil, err
	}
	e := &Embedded{Endpoint: "unix://" + socket, dir: dir, logs: zap.NewAtomicLevelAt(zap.ErrorLevel)}
	client, peer := url.URL{Scheme: "unix", Path: socket}, url.URL{Scheme: "http", Host: strings.TrimPrefix(peerURL, "http://")}

	config := embed.NewConfig()
	config.Name, config.Dir, config.QuotaBackendBytes = memberName, dir.Etcd(), quotaBytes
	config.ListenClientUrls, config.AdvertiseClientUrls = []url.URL{client}, []url.URL{client}
	config.ListenPeerUrls, config.AdvertisePeerUrls = nil, []url.URL{peer}
	config.InitialCluster = config.InitialClusterFromName(memberName)
	config.EnableGRPCGateway = false
	// With no peer to wait for, the election timeout only delays the start.
	config.TickMs, config.ElectionMs = 50, 250
	// With no follower to catch up, the log of recent writes need not stay in memory.
	config.SnapshotCatchUpEntries = 1
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.New(zapcore.NewCore(
		zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "message"}), zapcore.AddSync(errorLog{}), e.logs)))

	e.etcd, err = embed.StartEtcd(config)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting embedded etcd: %w", err), removeSocket(dir))
	}
	select {
	case <-e.etcd.Server.ReadyNotify():
		return e, nil
	case err = <-e.etcd.Err():
	case <-ctx.Done():
		err = ctx.Err()
	}
	return nil, errors.Join(err, e.Close())
}

// Revision returns a revision that includes every acknowledged write. With one member, that takes no round trip.
func (e *Embedded) Revision() int64 { return e.etcd.Server.KV().Rev() }

// Bypass makes a client of the socket read, write and watch by plain function calls, which saves gRPC's work on both sides.
func (e *Embedded) Bypass(client *clientv3.Client) {
	client.KV = clientv3.NewKVFromKVClient(adapter.KvServerToKvClient(unlessCancelled{KVServer: v3rpc.NewQuotaKVServer(e.etcd.Server)}), client)
	client.Watcher = v3client.New(e.etcd.Server).Watcher
}

// unlessCancelled drops the write of a request that has ended, as gRPC would.
// Otherwise a caller could get past a webhook that fails open, by hanging up while it runs.
type unlessCancelled struct{ etcdserverpb.KVServer }

func (s unlessCancelled) Txn(ctx context.Context, txn *etcdserverpb.TxnRequest) (*etcdserverpb.TxnResponse, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return s.KVServer.Txn(ctx, txn)
}

// AwaitFailure returns when ctx ends or, with an error, when etcd stops by itself.
func (e *Embedded) AwaitFailure(ctx context.Context) error {
	select {
	case err := <-e.etcd.Err():
		return err
	case <-e.etcd.Server.StopNotify():
		return errors.New("etcd has stopped")
	case <-ctx.Done():
		return nil
	}
}

// Close stops etcd.
func (e *Embedded) Close() error {
	// etcd logs the closing of its own listeners as errors.
	e.logs.SetLevel(zap.FatalLevel)
	e.etcd.Close()
	return removeSocket(e.dir)
}

// placeSocket puts the socket in the data directory or, if that path is too long for a
// socket, in a private temporary directory that the data directory links to.
func placeSocket(dir datadir.Dir) (string, error) {
	if err := removeSocket(dir); err != nil {
		return "", err
	}
	// gRPC reads the endpoint as a URL, so the path must need no escaping.
	if path := dir.Socket(); len(path) <= maxSocketPath && (&url.URL{Path: path}).EscapedPath() == path && !strings.ContainsAny(path, ",;") {
		return path, nil
	}
	temporary, err := os.MkdirTemp("", tempPrefix)
	if err != nil {
		return "", err
	}
	socket := filepath.Join(temporary, "etcd.sock")
	return socket, os.Symlink(socket, dir.Socket())
}

func removeSocket(dir datadir.Dir) error {
	if target, err := os.Readlink(dir.Socket()); err == nil && strings.HasPrefix(filepath.Base(filepath.Dir(target)), tempPrefix) {
		// A copied directory links to the original's socket, which may be in use.
		if dialOnce(target) != nil {
			if err := os.RemoveAll(filepath.Dir(target)); err != nil {
				return err
			}
		}
	}
	return os.RemoveAll(dir.Socket())
}

type errorLog struct{}

func (errorLog) Write(line []byte) (int, error) {
	// A new database says this once, before its first commit, and etcd then retries.
	if bytes.Contains(line, []byte("missing term information")) {
		return len(line), nil
	}
	klog.ErrorS(nil, "Embedded etcd reports a problem", "problem", strings.TrimSpace(string(line)))
	return len(line), nil
}
