package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/credentials"
	"github.com/tenantplane/tenantplane/internal/datadir/embeddedetcd"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
)

// joinTimeout bounds one attempt to reach an outside etcd.
const joinTimeout = 10 * time.Second

// connectEtcd comes after configureGeneric, which adds tracing and the egress proxy to the transport.
func (a *assembly) connectEtcd() (err error) {
	a.etcd, err = etcdclient.New(a.completed.Etcd.StorageConfig.Transport)
	if err != nil {
		return err
	}
	if a.embedded != nil {
		a.embedded.Bypass(a.etcd.Client)
	}
	root := a.root()
	lifetimeOf := func(ctx context.Context) etcdclient.Lifetime { return objects.LifetimeOf(ctx, root) }
	a.etcd.KV = etcdclient.WithinLifetimes(etcd3.NewETCDLatencyTracker(a.etcd.KV), lifetimeOf)
	a.members, err = etcdclient.NewMembers(a.etcd.Client, a.options.assumedQuota.Value())
	return err
}

func (a *assembly) root() keys.Root { return keys.NewRoot(a.completed.Etcd.StorageConfig.Prefix) }

func (a *assembly) store() etcdclient.Store {
	return etcdclient.Store{Client: a.etcd.Client, Root: string(a.root())}
}

// prepareEtcd comes before anything writes. It waits for an outside etcd until ctx ends.
func (a *assembly) prepareEtcd(ctx context.Context) (err error) {
	if a.embedded != nil {
		// The quota of a full database may just have been raised.
		a.reclaimer = &embeddedetcd.Reclaimer{Client: a.etcd.Client, HasRoomFor: a.embedded.Disk.HasRoomFor}
		if err := a.reclaimer.Reclaim(context.WithoutCancel(ctx)); err != nil {
			return err
		}
	}
	a.trust, err = credentials.TrustOf(a.options.upstream)
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		attempt, cancel := context.WithTimeout(ctx, joinTimeout)
		err := a.openData(attempt)
		cancel()
		if !etcdclient.IsAway(err) {
			return err
		}
		klog.InfoS("Still starting", "part", "etcd", "reason", err)
	}
	return nil
}

func (a *assembly) openData(ctx context.Context) error {
	expected, err := a.dir.Installation()
	if err != nil {
		return err
	}
	if err := a.members.CheckAtStart(ctx); err != nil {
		return err
	}
	a.installation, err = a.store().Open(ctx, etcdclient.Expectation{Installation: expected, IsEmbedded: a.embedded != nil}, a.trust)
	if errors.Is(err, etcdclient.ErrUnexpected) {
		return fmt.Errorf("%w: check --etcd-servers and --etcd-prefix; to go on with this etcd as it is, delete %s", err, a.dir.InstallationFile())
	}
	if err != nil {
		return err
	}
	if a.installation.IsNew {
		klog.InfoS("Starting with a new, empty database", "dataDir", a.dir, "etcd", a.etcd.Endpoints())
	}
	return a.dir.RecordUse(datadir.Use{Installation: a.installation.ID, IsOutside: a.embedded == nil, PKIDir: a.options.pkiDir})
}

func (a *assembly) followMembers(ctx context.Context) error {
	return a.members.Run(ctx, a.room.Measured)
}

// compactEarly does for an outside etcd what the reclaimer does for embedded etcd. Defragmenting is left to its operator.
func (a *assembly) compactEarly(ctx context.Context) {
	var compactor etcdclient.EarlyCompactor
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := compactor.Check(ctx, a.etcd.Client, a.members.Space()); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot compact etcd, which is filling up")
		}
	}, etcdclient.CheckSpaceEvery)
}

// compactEtcd runs upstream's compactor, which takes turns with those of other replicas.
func (a *assembly) compactEtcd(ctx context.Context) {
	defer etcd3.NewCompactor(a.etcd.Client, a.completed.Etcd.StorageConfig.CompactionInterval, clock.RealClock{}, nil).Stop()
	<-ctx.Done()
}
