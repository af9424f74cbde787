package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	utilfeature "k8s.io/apiserver/pkg/util/feature"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/credentials"
	"github.com/tenantplane/tenantplane/internal/datadir/embeddedetcd"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/livepolicy"
	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/serving/connections"
	"github.com/tenantplane/tenantplane/internal/storage"
)

// drainFor is how long a shutdown lets requests finish. Kubernetes kills a Pod after 30 seconds.
const drainFor = 15 * time.Second

// run serves until ctx ends, and then drains.
func run(ctx context.Context, o *options, out io.Writer) (err error) {
	// Whatever can be refused without touching the disk is refused first, all at once.
	files, policyErr := livepolicy.LoadFiles(o.policyPaths)
	if err := errors.Join(o.validate(), policyErr); err != nil {
		return err
	}
	o.warnOfIgnoredFlags()
	o.applyDefaults()

	dir, unlock, err := datadir.Open(o.dataDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unlock()) }()
	transport := &o.upstream.Etcd.StorageConfig.Transport
	hasData, err := dir.CheckWhole(len(transport.ServerList) == 0)
	if err := cmp.Or(err, dir.CheckPKIDir(o.pkiDir)); err != nil {
		return err
	}
	keys := credentials.New(o.upstream, credentials.Options{Dir: dir, PKIDir: o.pkiDir, LocalAddress: o.localAddress(), Demo: o.demo, HasData: hasData})
	if err := keys.Ensure(time.Now()); err != nil {
		return err
	}

	var embedded *embeddedetcd.Embedded
	if len(transport.ServerList) == 0 {
		embedded, err = embeddedetcd.Start(ctx, dir, o.etcdQuota.Value())
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, embedded.Close()) }()
		transport.ServerList = []string{embedded.Endpoint}
	}
	completed, err := o.upstream.Complete(ctx, nil, nil)
	if err != nil {
		return err
	}
	if err := errors.Join(completed.Validate()...); err != nil {
		return err
	}
	utilfeature.DefaultMutableFeatureGate.AddMetrics()

	stopping, stopRequests := context.WithCancel(context.WithoutCancel(ctx))
	defer stopRequests()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(completed.GenericServerRunOptions.ShutdownDelayDuration+drainFor, stopRequests) })()

	memory := limitMemory()
	a := &assembly{
		options: o, completed: completed, dir: dir, credentials: keys, out: out, embedded: embedded,
		mirrorBytes: cmp.Or(o.mirrorBytes.Value(), mirrorsShareOf(memory)),
		budgets:     budget.NewBook(memory), connections: connections.NewTable(connections.Limit(openFiles(), memory)), stopping: stopping,
	}
	storageFactory, err := a.configureGeneric()
	if err != nil {
		return err
	}
	if err := a.connectEtcd(); err != nil {
		return err
	}
	defer a.etcd.Close()
	defer a.members.Close()
	if err := a.prepareEtcd(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	if err := a.build(storageFactory, files); err != nil {
		return err
	}
	defer a.history.Close()
	if err := a.history.Check(ctx); err != nil {
		return err
	}
	return a.serve(storage.WithCRDCleanup(ctx))
}
