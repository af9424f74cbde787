package etcdclient

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/tenantplane/tenantplane/internal/request/budget"
)

func TestWhichVersionsOfEtcdAreSound(t *testing.T) {
	for etcdVersion, want := range map[string]bool{
		"3.3.27": false, "3.4.16": false, "3.4.30": false, "3.4.31": true, "3.5.0": false, "3.5.12": false, "3.5.13": true,
		"3.6.0": true, "4.0.0": true, "": false, "unknown": false,
	} {
		assert.Equal(t, want, isSound(etcdVersion), etcdVersion)
	}
}

func TestTheQuotaIsEtcdsOwnIfItSays(t *testing.T) {
	for said, want := range map[int64]int64{0: DefaultQuota, 8 << 30: 8 << 30, -1: budget.Unlimited} {
		status := &etcdserverpb.StatusResponse{Header: &etcdserverpb.ResponseHeader{}, DbSizeQuota: said}
		assert.Equal(t, want, SpaceOf(status, DefaultQuota).Quota)
	}
}
