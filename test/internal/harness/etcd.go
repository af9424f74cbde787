package harness

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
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
}

// StartEtcd starts a cluster, and waits until it serves.
func StartEtcd(t testing.TB, members int) *Etcd {
	t.Helper()
	return startEtcd(t, members, "http", storagebackend.TransportConfig{})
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
	var peers, cluster []string
	for i := range members {
		e.Endpoints = append(e.Endpoints, fmt.Sprintf("%s://127.0.0.1:%d", scheme, FreePort(t)))
		peers = append(peers, fmt.Sprintf("http://127.0.0.1:%d", FreePort(t)))
		cluster = append(cluster, fmt.Sprintf("m%d=%s", i, peers[i]))
	}
	for i := range members {
		e.Members = append(e.Members, Spawn(t, exec.Command(Binary(t, "test/internal/etcdserver"), append([]string{
			"--name", fmt.Sprint("m", i), "--data-dir", t.TempDir(), "--initial-cluster", strings.Join(cluster, ","), "--log-level", "error",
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
	for _, member := range e.Members {
		member.Kill()
	}
	for i, member := range e.Members {
		e.Members[i] = Spawn(e.t, exec.Command(member.command.Path, member.command.Args[1:]...))
	}
	e.await()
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
