package storagecmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	kubeoptions "k8s.io/kubernetes/pkg/kubeapiserver/options"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

// move copies a stopped installation from one etcd to another. A side with no servers is the data directory's embedded etcd.
type move struct {
	*cobra.Command
	dataDir, prefix, historyDatabase string
	from, to                         storagebackend.TransportConfig
}

func newMove(dataDir string) *cobra.Command {
	m := &move{Command: &cobra.Command{
		Use:   "move [--from-etcd-servers URL,...] [--etcd-servers URL,...]",
		Short: "Move a stopped server's data between embedded etcd and outside ones",
		Long: "Move a stopped server's data to the etcd in --etcd-servers, from that in --from-etcd-servers.\n" +
			"Leave one of the two out to mean the data directory's embedded etcd. The target must have no keys under the prefix.\n" +
			"If the move is interrupted, run it again.",
		Args: cobra.NoArgs,
	}}
	m.RunE = func(*cobra.Command, []string) error { return m.run(m.Context()) }
	flags := m.Flags()
	flags.StringVar(&m.dataDir, "data-dir", dataDir, "The server's data directory.")
	flags.StringVar(&m.prefix, "etcd-prefix", kubeoptions.DefaultEtcdPathPrefix, "The server's --etcd-prefix, which stays the same.")
	flags.StringVar(&m.historyDatabase, "history-database", "",
		"In a move out of embedded etcd, the PostgreSQL database that takes tenants' activity and usage, or none to leave those behind.")
	addEtcdFlags(flags, "", "to move to", &m.to)
	addEtcdFlags(flags, "from-", "to move from", &m.from)
	m.MarkFlagsOneRequired("etcd-servers", "from-etcd-servers")
	m.MarkFlagsMutuallyExclusive("history-database", "from-etcd-servers")
	return m.Command
}

func addEtcdFlags(flags *pflag.FlagSet, prefix, purpose string, etcd *storagebackend.TransportConfig) {
	flags.StringSliceVar(&etcd.ServerList, prefix+"etcd-servers", nil, "The outside etcd "+purpose+".")
	flags.StringVar(&etcd.TrustedCAFile, prefix+"etcd-cafile", "", "The CA of the etcd "+purpose+".")
	flags.StringVar(&etcd.CertFile, prefix+"etcd-certfile", "", "A client certificate for the etcd "+purpose+".")
	flags.StringVar(&etcd.KeyFile, prefix+"etcd-keyfile", "", "That certificate's key.")
}

func (m *move) run(ctx context.Context) error {
	switch {
	case !m.Flags().Changed("from-etcd-servers"):
		return m.outOfEmbedded(ctx)
	case !m.Flags().Changed("etcd-servers"):
		return m.intoEmbedded(ctx)
	default:
		return m.betweenOutside(ctx)
	}
}

func (m *move) outOfEmbedded(ctx context.Context) (err error) {
	if err := datadir.Dir(m.dataDir).CheckEtcd(); err != nil {
		return err
	}
	dir, unlock, err := datadir.Open(m.dataDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unlock()) }()
	target, err := m.openOutside(ctx, m.to)
	if err != nil {
		return err
	}
	defer target.Client.Close()
	wasOutside, err := checkLeavesEmbedded(ctx, dir, target)
	if err != nil {
		return err
	}
	var moved int
	err = m.withEmbedded(ctx, dir, func(source etcdclient.Store) error {
		origin, err := source.CheckGivesMove(ctx, etcdclient.Expectation{IsEmbedded: true})
		switch {
		case err != nil, origin.HasMoved:
		case wasOutside:
			err = etcdclient.ErrMoved
		default:
			err = m.moveHistory(ctx, dir, origin.Installation)
		}
		if err == nil {
			moved, err = moveKeys(ctx, source, target)
		}
		return err
	})
	if err == nil {
		err = errors.Join(dir.SetState(datadir.OutsideEtcd), dir.RecordFormat())
	}
	if err != nil {
		return fmt.Errorf("cannot move %s: %w", dir, err)
	}
	if err := target.FinishMove(ctx); err != nil {
		return fmt.Errorf("run this command again: %w", err)
	}
	m.PrintErrf("Moved %d keys. Start the server with the same --data-dir, and --etcd-servers=%s\n", moved, strings.Join(m.to.ServerList, ","))
	m.PrintErrf("The old copy in %s is not used again, and neither is history.db. Delete them once you have a snapshot of the new etcd.\n", dir.Etcd())
	return nil
}

func checkLeavesEmbedded(ctx context.Context, dir datadir.Dir, target etcdclient.Store) (wasOutside bool, _ error) {
	isMoving, refusal := target.CheckTakesMove(ctx)
	switch state, err := dir.State(); {
	case err != nil, state == datadir.OutsideEtcd && isMoving:
		return true, err
	case state == datadir.OutsideEtcd:
		return true, fmt.Errorf("data directory %s is for an outside etcd already, and any copy in it is out of date", dir)
	case refusal != nil:
		return false, refusal
	}
	_, err := dir.CheckWhole(true)
	return false, err
}

// moveHistory leaves nothing behind unasked, since usage that has yet to be billed is there.
func (m *move) moveHistory(ctx context.Context, dir datadir.Dir, installation string) error {
	if _, err := os.Stat(dir.History()); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if !m.Flags().Changed("history-database") {
		return fmt.Errorf("%s holds tenants' activity and usage: give --history-database=postgres://... to take them along, or --history-database=none", dir.History())
	}
	var target database.Location
	if err := target.Set(m.historyDatabase); err != nil {
		return fmt.Errorf("--history-database: %w", err)
	}
	if target.IsNone {
		return nil
	}
	err := database.File(dir.History()).MoveTo(ctx, target, installation)
	if errors.Is(err, database.ErrInUse) {
		return fmt.Errorf("%s: %w: give an empty database or, if nothing in %s is needed, --history-database=none", target, err, dir.History())
	}
	return err
}
