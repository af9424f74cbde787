package etcdclient

import (
	"context"
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantplane/tenantplane/internal/metrics"
)

// ErrDiskFull refuses a write that embedded etcd's disk may have no room for.
var ErrDiskFull = errors.New("the server's disk is full, so it cannot take this write: an operator must free space on it")

const statusTimeout = 3 * time.Second

// ReportSpace exports the size and the quota of any etcd.
func ReportSpace(ctx context.Context, client *clientv3.Client) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for _, endpoint := range client.Endpoints() {
			ctx, cancel := context.WithTimeout(ctx, statusTimeout)
			status, err := client.Status(ctx, endpoint)
			cancel()
			if err == nil {
				metrics.EtcdSize.Set(float64(status.DbSize))
				metrics.EtcdQuota.Set(float64(status.DbSizeQuota))
				return
			}
		}
	}, 15*time.Second)
}
