// Package embeddedetcd runs the etcd inside the server, reclaims its space, and backs it up.
package embeddedetcd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/proxy/grpcproxy/adapter"
	etcddatadir "go.etcd.io/etcd/server/v3/storage/datadir"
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

	// readyTimeout is for replaying the log, after the database has been read. Past it, etcd is waiting for something that will not come.
	readyTimeout = 2 * time.Minute
	// stopPatience lets a start that is asked to stop finish first, so that it can stop cleanly.
	stopPatience = 10 * time.Second
)

// Embedded is a one-member etcd that other processes reach only through a Unix socket.
type Embedded struct {
	// Endpoint is the socket's URL.
	Endpoint string

	etcd *embed.Etcd
	dir  datadir.Dir
	// Disk keeps etcd from meeting a full disk.
	Disk *Disk
	logs zap.AtomicLevel
}

// Start returns once etcd serves. The caller must hold the directory's lock.
func Start(ctx context.Context, dir datadir.Dir, quotaBytes int64) (*Embedded, error) {
	state, err := prepare(dir)
	if err != nil {
		return nil, err
	}
	socket, err := placeSocket(dir)
	if err != nil {
		return nil, err
	}
	e := &Embedded{Endpoint: "unix://" + socket, dir: dir, Disk: newDisk(dir), logs: zap.NewAtomicLevelAt(zap.ErrorLevel)}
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
		zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "message"}), zapcore.AddSync(errorLog{}), e.logs),
		zap.WithFatalHook(zapcore.WriteThenPanic)))

	e.Disk.noteStart()
	started := make(chan error, 1)
	go func() { started <- e.start(config) }()
	select {
	case err = <-started:
	case <-ctx.Done():
		select {
		case err = <-started:
		case <-time.After(stopPatience):
			return nil, errors.Join(errors.New("stopped while embedded etcd was still starting"), removeSocket(dir))
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("embedded etcd cannot start in %s: %w: if its files are damaged, %s", dir.Etcd(), err, datadir.Advice), removeSocket(dir))
	}
	if err := dir.SetState(state); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// prepare clears what a first start has left, if that was killed before etcd had made its files. It returns the state to record once etcd serves.
func prepare(dir datadir.Dir) (datadir.State, error) {
	state, err := dir.State()
	switch {
	case err != nil:
		return "", err
	case state == datadir.OutsideEtcd && dir.CheckEtcd() == nil:
		return state, nil // A move opens the old copy, which must not become the directory's data again.
	case state == datadir.NoEtcd:
		return datadir.HasEtcd, dir.SetState(datadir.Creating)
	case state == datadir.Creating && dir.CheckEtcd() != nil:
		return datadir.HasEtcd, dir.ClearEtcd()
	default:
		return datadir.HasEtcd, nil
	}
}

// start does not close an etcd that failed, since that can hang. The process is about to exit.
func (e *Embedded) start(config *embed.Config) (err error) {
	defer func() {
		// This is how etcd reports most damage.
		if reason := recover(); reason != nil {
			err = fmt.Errorf("%v", reason)
		}
	}()
	if err := checkDatabase(etcddatadir.ToBackendFileName(config.Dir)); err != nil {
		return err
	}
	e.etcd, err = embed.StartEtcd(config)
	if err != nil {
		return err
	}
	select {
	case <-e.etcd.Server.ReadyNotify():
		return nil
	case err := <-e.etcd.Err():
		return err
	case <-time.After(readyTimeout):
		return fmt.Errorf("it is not ready after %v", readyTimeout)
	}
}

// checkDatabase is needed because etcd opens it in a goroutine of its own, whose panic nobody can recover.
func checkDatabase(path string) error {
	database, err := bolt.Open(path, 0o400, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return database.Close()
}

// Revision returns a revision that includes every acknowledged write. With one member, that takes no round trip.
func (e *Embedded) Revision() int64 { return e.etcd.Server.KV().Rev() }

// Bypass makes a client of the socket read and write by plain function calls, which saves gRPC's work on both sides.
func (e *Embedded) Bypass(client *clientv3.Client) {
	client.KV = clientv3.NewKVFromKVClient(adapter.KvServerToKvClient(checkedWrites{KVServer: v3rpc.NewQuotaKVServer(e.etcd.Server), disk: e.Disk}), client)
}

// Watches is Bypass for watches.
func (e *Embedded) Watches() etcdserverpb.WatchClient {
	return adapter.WatchServerToWatchClient(v3rpc.NewWatchServer(e.etcd.Server))
}

type checkedWrites struct {
	etcdserverpb.KVServer
	disk *Disk
}

func (s checkedWrites) Txn(ctx context.Context, txn *etcdserverpb.TxnRequest) (*etcdserverpb.TxnResponse, error) {
	// gRPC would drop the write of a request that has ended. Otherwise a caller
	// could get past a webhook that fails open, by hanging up while it runs.
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	stores := slices.ContainsFunc(txn.Success, func(op *etcdserverpb.RequestOp) bool { return op.GetRequestPut() != nil })
	deletes := slices.ContainsFunc(txn.Success, func(op *etcdserverpb.RequestOp) bool { return op.GetRequestDeleteRange() != nil })
	// A tenant's read is a transaction too, and needs no room.
	if stores || deletes {
		if err := s.disk.check(stores); err != nil {
			return nil, err
		}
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
