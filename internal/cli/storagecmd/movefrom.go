package storagecmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/embeddedetcd"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

// These are the moves out of an outside etcd, which has no lock to show that its servers have stopped.

// quietFor is longer than a replica takes to claim the controllers' lease from one that was killed. From then on it keeps writing.
const quietFor = 20 * time.Second

func (m *move) betweenOutside(ctx context.Context) error {
	target, err := m.openOutside(ctx, m.to)
	if err != nil {
		return err
	}
	defer target.Client.Close()
	if _, err := target.CheckTakesMove(ctx); err != nil {
		return err
	}
	source, _, err := m.openStopped(ctx, etcdclient.Expectation{})
	if err != nil {
		return err
	}
	defer source.Client.Close()
	return m.fromOutside(ctx, source, target, "Start the replicas with --etcd-servers="+strings.Join(m.to.ServerList, ","))
}

func (m *move) intoEmbedded(ctx context.Context) (err error) {
	installation, err := datadir.Dir(m.dataDir).Installation()
	if err != nil || installation == "" {
		return cmp.Or(err, fmt.Errorf("no server has run in %s: give the --data-dir of one of the replicas or, to move to an outside etcd, --etcd-servers", m.dataDir))
	}
	dir, unlock, err := datadir.Open(m.dataDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unlock()) }()
	state, err := dir.State()
	if err != nil {
		return err
	}
	if state == datadir.Restoring || state == datadir.OutsideEtcd && dir.CheckEtcd() == nil {
		return fmt.Errorf("%s holds an old copy of the data, or part of one, and a move replaces nothing: delete it first", dir.Etcd())
	}
	source, origin, err := m.openStopped(ctx, etcdclient.Expectation{Installation: installation})
	if err != nil {
		return err
	}
	defer source.Client.Close()
	if origin.HasMoved && state != datadir.HasEtcd {
		return fmt.Errorf("cannot move from etcd at %v: %w", m.from.ServerList, etcdclient.ErrMoved)
	}
	if err := m.skipPast(ctx, dir, source); err != nil {
		return err
	}
	return m.withEmbedded(ctx, dir, func(target etcdclient.Store) error {
		return m.fromOutside(ctx, source, target, fmt.Sprintf("Start one server with --data-dir=%s, and no --etcd-servers", dir))
	})
}

// skipPast spares embedded etcd using up the source's revisions one by one.
func (m *move) skipPast(ctx context.Context, dir datadir.Dir, source etcdclient.Store) error {
	var own int64
	err := m.withEmbedded(ctx, dir, func(target etcdclient.Store) (err error) {
		if _, err := target.CheckTakesMove(ctx); err != nil {
			return err
		}
		own, err = target.Revision(ctx)
		return err
	})
	if err != nil {
		return err
	}
	seen, err := source.Revision(ctx)
	if err != nil || own >= seen {
		return err
	}
	return embeddedetcd.SkipTo(dir, seen)
}

func (m *move) openStopped(ctx context.Context, expected etcdclient.Expectation) (etcdclient.Store, etcdclient.Origin, error) {
	source, err := m.openOutside(ctx, m.from)
	if err != nil {
		return source, etcdclient.Origin{}, err
	}
	origin, err := source.CheckGivesMove(ctx, expected)
	if err == nil && !origin.HasMoved {
		m.PrintErrf("Waiting %v, to be sure that no replica is running.\n", quietFor)
		err = source.AwaitQuiet(ctx, quietFor)
	}
	if err != nil {
		return source, origin, errors.Join(err, source.Client.Close())
	}
	return source, origin, nil
}

func (m *move) fromOutside(ctx context.Context, source, target etcdclient.Store, nextStep string) error {
	moved, err := moveKeys(ctx, source, target)
	if err != nil {
		return fmt.Errorf("cannot move from etcd at %v: %w", m.from.ServerList, err)
	}
	if err := target.FinishMove(ctx); err != nil {
		return fmt.Errorf("run this command again: %w", err)
	}
	m.PrintErrf("Moved %d keys. %s. Keep the same --pki-dir and --history-database.\n", moved, nextStep)
	m.PrintErrln("No server starts on the old copy. Delete it once you have a backup of the new one.")
	return nil
}
