package harness

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// Etcd is an outside cluster of real processes.
type Etcd struct {
	Members   []*Process
	Endpoints []string
	Client    *clientv3.Client
}

// StartEtcd starts a cluster, and waits until it serves.
func StartEtcd(t testing.TB, members int) *Etcd {
	t.Helper()
	e := &Etcd{}
	var peers, cluster []string
	for i := range members {
		e.Endpoints = append(e.Endpoints, fmt.Sprintf("http://127.0.0.1:%d", FreePort(t)))
		peers = append(peers, fmt.Sprintf("http://127.0.0.1:%d", FreePort(t)))
		cluster = append(cluster, fmt.Sprintf("m%d=%s", i, peers[i]))
	}
	for i := range members {
		e.Members = append(e.Members, Spawn(t, exec.Command(Binary(t, "test/internal/etcdserver"),
			"--name", fmt.Sprint("m", i), "--data-dir", t.TempDir(), "--initial-cluster", strings.Join(cluster, ","), "--log-level", "error",
			"--listen-client-urls", e.Endpoints[i], "--advertise-client-urls", e.Endpoints[i],
			"--listen-peer-urls", peers[i], "--initial-advertise-peer-urls", peers[i])))
	}
	var err error
	e.Client, err = clientv3.New(clientv3.Config{Endpoints: e.Endpoints, Logger: zap.NewNop()})
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.Client.Close() })
	Until(t, "etcd to serve", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		_, err := e.Client.Get(ctx, "ready")
		return err == nil
	})
	return e
}

// Flag points a server at the cluster.
func (e *Etcd) Flag() string { return "--etcd-servers=" + strings.Join(e.Endpoints, ",") }
