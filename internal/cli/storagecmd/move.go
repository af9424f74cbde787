package storagecmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	kubeoptions "k8s.io/kubernetes/pkg/kubeapiserver/options"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/embeddedetcd"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

const (
	reachWithin = 15 * time.Second
	// movingQuota keeps embedded etcd, which is only read, from finding itself full.
	movingQuota = 1 << 40
)

// move copies a stopped server's embedded etcd to an outside one.
type move struct {
	dataDir, prefix string
	target          storagebackend.TransportConfig
}

func newMove(dataDir string) *cobra.Command {
	var m move
	command := &cobra.Command{
		Use:   "move --etcd-servers URL,...",
		Short: "Move a stopped server's data from embedded etcd to an outside etcd",
		Long: "Move a stopped server's data from embedded etcd to an outside etcd, which must have no keys under the prefix.\n" +
			"If the move is interrupted, run it again.",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return m.run(command) },
	}
	flags := command.Flags()
	flags.StringVar(&m.dataDir, "data-dir", dataDir, "The server's data directory.")
	flags.StringVar(&m.prefix, "etcd-prefix", kubeoptions.DefaultEtcdPathPrefix, "The server's --etcd-prefix, which stays the same.")
	flags.StringSliceVar(&m.target.ServerList, "etcd-servers", nil, "The outside etcd.")
	flags.StringVar(&m.target.TrustedCAFile, "etcd-cafile", "", "The CA of the outside etcd's certificate.")
	flags.StringVar(&m.target.CertFile, "etcd-certfile", "", "A client certificate for the outside etcd.")
	flags.StringVar(&m.target.KeyFile, "etcd-keyfile", "", "That certificate's key.")
	cobra.CheckErr(command.MarkFlagRequired("etcd-servers"))
	return command
}

func (m move) run(command *cobra.Command) (err error) {
	ctx := command.Context()
	if err := cmp.Or(etcdclient.CheckEndpoints(m.target.ServerList), datadir.Dir(m.dataDir).CheckEtcd()); err != nil {
		return err
	}
	dir, unlock, err := datadir.Open(m.dataDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unlock()) }()
	client, err := etcdclient.New(m.target)
	if err != nil {
		return err
	}
	defer client.Close()
	target := etcdclient.Store{Client: client.Client, Root: string(keys.NewRoot(m.prefix))}
	if err := checkMove(ctx, dir, target); err != nil {
		return err
	}
	moved, err := copyEmbedded(ctx, dir, target)
	if etcdclient.IsOutOfSpace(err) {
		err = fmt.Errorf("%w: raise that etcd's quota, and run `etcdctl alarm disarm`", err)
	}
	if err != nil {
		return fmt.Errorf("nothing has moved, and the server still starts without --etcd-servers: %w", err)
	}
	// In this order, there is never a moment at which both copies could be served.
	if err := cmp.Or(dir.SetState(datadir.OutsideEtcd), dir.RecordFormat()); err != nil {
		return err
	}
	if err := target.FinishMove(ctx); err != nil {
		return fmt.Errorf("run this command again: %w", err)
	}
	command.PrintErrf("Moved %d keys. Start the server with the same --data-dir, and --etcd-servers=%s\n", moved, strings.Join(m.target.ServerList, ","))
	command.PrintErrf("The old copy in %s is not used again. Delete it once you have a snapshot of the new etcd.\n", dir.Etcd())
	return nil
}

func checkMove(ctx context.Context, dir datadir.Dir, target etcdclient.Store) error {
	ctx, cancel := context.WithTimeout(ctx, reachWithin)
	defer cancel()
	members, err := etcdclient.NewMembers(target.Client, etcdclient.DefaultQuota)
	if err != nil {
		return err
	}
	defer members.Close()
	if err := members.CheckAtStart(ctx); err != nil {
		return err
	}
	isMoving, refusal := target.CheckTakesMove(ctx)
	switch state, err := dir.State(); {
	case err != nil, state == datadir.OutsideEtcd && isMoving:
		return err
	case state == datadir.OutsideEtcd:
		return fmt.Errorf("data directory %s is for an outside etcd already, and any copy in it is out of date", dir)
	case refusal != nil:
		return refusal
	}
	_, err = dir.CheckWhole(true)
	return err
}

func copyEmbedded(ctx context.Context, dir datadir.Dir, target etcdclient.Store) (keys int, err error) {
	embedded, err := embeddedetcd.Start(ctx, dir, movingQuota)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, embedded.Close()) }()
	client, err := etcdclient.New(storagebackend.TransportConfig{ServerList: []string{embedded.Endpoint}})
	if err != nil {
		return 0, err
	}
	defer client.Close()
	return etcdclient.Store{Client: client.Client, Root: target.Root}.CopyTo(ctx, target)
}
