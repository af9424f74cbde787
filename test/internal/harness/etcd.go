package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/tenantplane/tenantplane/internal/datadir/pki"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

// Etcd is an outside cluster of real processes.
type Etcd struct {
	Members   []*Process
	Endpoints []string
	Client    *clientv3.Client

	t testing.TB
	// peers is --initial-cluster, and dirs are the members' data directories.
	peers, dirs []string
}

// StartEtcd starts a cluster, and waits until it serves.
func StartEtcd(t testing.TB, members int, flags ...string) *Etcd {
	t.Helper()
	return startEtcd(t, members, "http", storagebackend.TransportConfig{}, flags...)
}

// StartEtcdWithTLS starts one member that demands a client certificate. It leaves ca.crt, and a client's tls.crt and tls.key, in dir.
func StartEtcdWithTLS(t testing.TB, dir string) *Etcd {
	t.Helper()
	authority, client, serving := pki.Pair(filepath.Join(dir, "ca")), pki.Pair(filepath.Join(dir, "tls")), pki.Pair(filepath.Join(t.TempDir(), "serving"))
	ca, err := pki.EnsureAuthority(authority, "etcd", time.Now())
	require.NoError(t, err)
	require.NoError(t, errors.Join(ca.EnsureClient(client, "tenantplane", nil, time.Now()), ca.EnsureServing(serving, []string{"127.0.0.1"}, time.Now())))
	keys := storagebackend.TransportConfig{CertFile: client.Cert(), KeyFile: client.Key(), TrustedCAFile: authority.Cert()}
	return startEtcd(t, 1, "https", keys, "--client-cert-auth", "--enable-grpc-gateway=false",
		"--trusted-ca-file", authority.Cert(), "--cert-file", serving.Cert(), "--key-file", serving.Key())
}

func startEtcd(t testing.TB, members int, scheme string, client storagebackend.TransportConfig, flags ...string) *Etcd {
	t.Helper()
	e := &Etcd{t: t}
	var peers []string
	for i := range members {
		e.Endpoints = append(e.Endpoints, fmt.Sprintf("%s://127.0.0.1:%d", scheme, FreePort(t)))
		peers = append(peers, fmt.Sprintf("http://127.0.0.1:%d", FreePort(t)))
		e.peers, e.dirs = append(e.peers, fmt.Sprintf("m%d=%s", i, peers[i])), append(e.dirs, t.TempDir())
	}
	for i := range members {
		e.Members = append(e.Members, Spawn(t, exec.Command(Binary(t, "test/internal/etcdserver"), append([]string{
			"--name", fmt.Sprint("m", i), "--data-dir", e.dirs[i], "--initial-cluster", strings.Join(e.peers, ","), "--log-level", "error",
			"--listen-client-urls", e.Endpoints[i], "--advertise-client-urls", e.Endpoints[i],
			"--listen-peer-urls", peers[i], "--initial-advertise-peer-urls", peers[i],
		}, flags...)...)))
	}
	client.ServerList = e.Endpoints
	connected, err := etcdclient.New(client)
	require.NoError(t, err)
	e.Client = connected.Client
	t.Cleanup(func() { _ = e.Client.Close() })
	e.await()
	return e
}

func (e *Etcd) await() {
	Until(e.t, "etcd to serve", func() bool {
		ctx, cancel := context.WithTimeout(e.t.Context(), 200*time.Millisecond)
		defer cancel()
		_, err := e.Client.Get(ctx, "ready")
		return err == nil
	})
}

// Pause freezes every member, as a network fault would, until the function that it returns is called.
func (e *Etcd) Pause() (resume func()) {
	signal := func(signal syscall.Signal) {
		for _, member := range e.Members {
			member.Signal(signal)
		}
	}
	signal(syscall.SIGSTOP)
	return func() { signal(syscall.SIGCONT) }
}

// Restart kills every member, and starts it again on its data.
func (e *Etcd) Restart() {
	e.Kill()
	e.start()
}

// Kill kills every member.
func (e *Etcd) Kill() {
	for _, member := range e.Members {
		member.Kill()
	}
}

func (e *Etcd) start() {
	for i := range e.Members {
		e.StartMember(i)
	}
	e.await()
}

// StartMember starts one that has been killed, and does not wait.
func (e *Etcd) StartMember(i int) {
	e.Members[i] = Spawn(e.t, exec.Command(e.Members[i].command.Path, e.Members[i].command.Args[1:]...))
}

// Snapshot saves one with every write that came before the call, and returns its file.
func (e *Etcd) Snapshot() string {
	first, err := etcdclient.New(storagebackend.TransportConfig{ServerList: e.Endpoints[:1]})
	require.NoError(e.t, err)
	defer first.Close()
	_, err = first.KV.Get(e.t.Context(), "caught up")
	require.NoError(e.t, err)
	stream, err := first.Snapshot(e.t.Context())
	require.NoError(e.t, err)
	defer stream.Close()
	content, err := io.ReadAll(stream)
	require.NoError(e.t, err)
	return WriteFile(e.t, "snapshot.db", string(content))
}

// Restore kills the cluster, and starts it from a snapshot or, given none, empty. As etcdutl does by default, it gives out the same revisions again.
func (e *Etcd) Restore(file string) {
	e.Kill()
	for i, dir := range e.dirs {
		require.NoError(e.t, os.RemoveAll(filepath.Join(dir, "member")))
		if name, peer, _ := strings.Cut(e.peers[i], "="); file != "" {
			require.NoError(e.t, snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
				SnapshotPath: file, OutputDataDir: dir, Name: name, PeerURLs: []string{peer},
				InitialCluster: strings.Join(e.peers, ","), InitialClusterToken: "etcd-cluster",
			}))
		}
	}
	e.start()
}

// Revision returns etcd's latest.
func (e *Etcd) Revision() int64 {
	response, err := e.Client.Get(e.t.Context(), "any")
	require.NoError(e.t, err)
	return response.Header.Revision
}

// Compact drops all of etcd's history.
func (e *Etcd) Compact() {
	now, err := e.Client.Put(e.t.Context(), "compacted", "")
	require.NoError(e.t, err)
	_, err = e.Client.Compact(e.t.Context(), now.Header.Revision)
	require.NoError(e.t, err)
}

// Put writes a key behind the server's back.
func (e *Etcd) Put(key, value string) {
	_, err := e.Client.Put(e.t.Context(), key, value)
	require.NoError(e.t, err)
}

// Flag points a server at the cluster.
func (e *Etcd) Flag() string { return "--etcd-servers=" + strings.Join(e.Endpoints, ",") }
