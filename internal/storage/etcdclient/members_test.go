package etcdclient

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/tenantplane/tenantplane/internal/tenants/limits"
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
	for said, want := range map[int64]int64{0: DefaultQuota, 8 << 30: 8 << 30, -1: limits.Unlimited} {
		status := &etcdserverpb.StatusResponse{Header: &etcdserverpb.ResponseHeader{}, DbSizeQuota: said}
		assert.Equal(t, want, SpaceOf(status, DefaultQuota).Quota)
	}
}

func TestAMemberOfAnotherClusterIsLeftOut(t *testing.T) {
	of := func(cluster uint64) *etcdserverpb.StatusResponse {
		return &etcdserverpb.StatusResponse{Header: &etcdserverpb.ResponseHeader{ClusterId: cluster}}
	}
	for name, test := range map[string]struct {
		answers statuses
		used    []string
	}{
		"one is rebuilt":   {answers: statuses{"a": of(2), "b": of(1), "c": of(1)}, used: []string{"b", "c"}},
		"all are restored": {answers: statuses{"a": of(2), "b": of(2)}, used: []string{"a", "b"}},
		"none answers":     {answers: statuses{}},
	} {
		(&Members{clusterID: 1}).leaveOutOtherClusters(test.answers, map[string]error{})
		assert.ElementsMatch(t, test.used, slices.Collect(maps.Keys(test.answers)), name)
	}
}

func TestAnImitationOfEtcdIsRefusedWhateverVersionItClaims(t *testing.T) {
	sound, unsound := soundOf(statuses{
		"etcd": {Header: &etcdserverpb.ResponseHeader{ClusterId: 1}, Version: "3.6.11"},
		"kine": {Header: &etcdserverpb.ResponseHeader{}, Version: "3.6.11"},
		"bare": {Version: "3.6.11"},
	})
	assert.Equal(t, []string{"etcd"}, slices.Collect(maps.Keys(sound)))
	require.ErrorContains(t, unsound["kine"], "only imitates etcd")
	assert.ErrorContains(t, unsound["bare"], "only imitates etcd")
}
