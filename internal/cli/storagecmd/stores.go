package storagecmd

import (
	"context"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/embeddedetcd"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

const (
	reachWithin = 15 * time.Second
	// movingQuota keeps embedded etcd from finding itself full in a move. The server applies its own.
	movingQuota = 1 << 40
)

func (m *move) connect(etcd storagebackend.TransportConfig) (etcdclient.Store, error) {
	client, err := etcdclient.New(etcd)
	if err != nil {
		return etcdclient.Store{}, err
	}
	return etcdclient.Store{Client: client.Client, Root: string(keys.NewRoot(m.prefix))}, nil
}

// openOutside refuses an etcd that a server would. The caller closes the store's client.
func (m *move) openOutside(ctx context.Context, etcd storagebackend.TransportConfig) (etcdclient.Store, error) {
	if len(etcd.ServerList) == 0 {
		return etcdclient.Store{}, errors.New("a list of etcd servers is blank: leave the flag out to mean embedded etcd")
	}
	if err := etcdclient.CheckEndpoints(etcd.ServerList); err != nil {
		return etcdclient.Store{}, err
	}
	store, err := m.connect(etcd)
	if err != nil {
		return store, err
	}
	if err := checkMembers(ctx, store); err != nil {
		return store, errors.Join(err, store.Client.Close())
	}
	return store, nil
}

func checkMembers(ctx context.Context, store etcdclient.Store) error {
	ctx, cancel := context.WithTimeout(ctx, reachWithin)
	defer cancel()
	members, err := etcdclient.NewMembers(store.Client, etcdclient.DefaultQuota)
	if err != nil {
		return err
	}
	defer members.Close()
	return members.CheckAtStart(ctx)
}

// withEmbedded runs a directory's etcd while use does. The caller holds the directory's lock.
func (m *move) withEmbedded(ctx context.Context, dir datadir.Dir, use func(etcdclient.Store) error) (err error) {
	embedded, err := embeddedetcd.Start(ctx, dir, movingQuota)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, embedded.Close()) }()
	store, err := m.connect(storagebackend.TransportConfig{ServerList: []string{embedded.Endpoint}})
	if err != nil {
		return err
	}
	defer store.Client.Close()
	// One that was full must still take the mark of the move.
	if _, err := store.Client.AlarmDisarm(ctx, &clientv3.AlarmMember{}); err != nil {
		return err
	}
	return use(store)
}

func moveKeys(ctx context.Context, source, target etcdclient.Store) (int, error) {
	copied, err := source.MoveTo(ctx, target)
	if etcdclient.IsOutOfSpace(err) {
		err = fmt.Errorf("%w: raise that etcd's quota, and run `etcdctl alarm disarm`", err)
	}
	return copied, err
}
