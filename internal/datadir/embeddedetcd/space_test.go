package embeddedetcd_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/embeddedetcd"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

// Each value is a little under a hundredth of the quota.
const quota, percent = 32 << 20, 325_000

// store is an embedded etcd and its reclaimer.
type store struct {
	*embeddedetcd.Reclaimer
	t *testing.T
}

func newStore(t *testing.T) store {
	embedded, err := embeddedetcd.Start(t.Context(), datadir.Dir(t.TempDir()), quota)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, embedded.Close()) })
	client, err := etcdclient.New(storagebackend.TransportConfig{ServerList: []string{embedded.Endpoint}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return store{Reclaimer: &embeddedetcd.Reclaimer{Client: client.Client}, t: t}
}

func (s store) put(key string, size int) int64 {
	response, err := s.Client.Put(s.t.Context(), key, strings.Repeat("x", size))
	require.NoError(s.t, err)
	return response.Header.Revision
}

// commit brings the size that etcd reports up to date.
func (s store) commit() {
	_, err := s.Client.Defragment(s.t.Context(), s.Client.Endpoints()[0])
	require.NoError(s.t, err)
}

func (s store) writeAndReclaim() {
	for range 3 {
		s.put("small", 1)
		s.commit()
		require.NoError(s.t, s.Reclaim(s.t.Context()))
	}
}

func (s store) readAt(revision int64) error {
	_, err := s.Client.Get(s.t.Context(), "small", clientv3.WithRev(revision))
	return err
}

func TestALargeDatabaseKeepsItsHistoryUntilThatTakesRoom(t *testing.T) {
	s := newStore(t)
	for i := range 75 {
		s.put(fmt.Sprint("live-", i), percent)
	}
	s.writeAndReclaim()
	pagedList := s.put("small", 1)
	s.writeAndReclaim()
	require.NoError(t, s.readAt(pagedList))

	var burst int64
	for range 10 {
		burst = s.put("live-0", percent)
	}
	s.writeAndReclaim()
	assert.ErrorIs(t, s.readAt(burst-1), rpctypes.ErrCompacted)
}

func TestAFullDatabaseTakesWritesOnceOperatorsHaveRoom(t *testing.T) {
	s := newStore(t)
	for i := range 98 {
		s.put(fmt.Sprintf("live-%02d", i), percent)
		s.commit()
	}
	s.commit()
	status, err := s.Client.Status(t.Context(), s.Client.Endpoints()[0])
	require.NoError(t, err)
	_, err = etcdserverpb.NewMaintenanceClient(s.Client.ActiveConnection()).Alarm(t.Context(), &etcdserverpb.AlarmRequest{
		Action: etcdserverpb.AlarmRequest_ACTIVATE, Alarm: etcdserverpb.AlarmType_NOSPACE, MemberID: status.Header.MemberId,
	})
	require.NoError(t, err)
	write := func() error {
		reclaimErr := s.Reclaim(t.Context())
		_, err := s.Client.Put(t.Context(), "small", "")
		return errors.Join(reclaimErr, err)
	}
	require.ErrorIs(t, write(), rpctypes.ErrNoSpace)

	// Less than the tenth that is otherwise worth a defragmentation.
	_, err = s.Client.Delete(t.Context(), "live-00", clientv3.WithRange("live-08"))
	require.NoError(t, err)
	assert.EventuallyWithT(t, func(t *assert.CollectT) { assert.NoError(t, write()) }, time.Minute, 100*time.Millisecond)
}
