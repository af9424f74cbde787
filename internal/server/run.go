package server

import (
	"context"
	"errors"
	"io"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/wait"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/credentials"
	"github.com/tenantplane/tenantplane/internal/datadir/embeddedetcd"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/livepolicy"
	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

const (
	renewEvery  = time.Hour
	joinTimeout = 20 * time.Second
)

// run serves until ctx ends, and then drains.
func run(ctx context.Context, o *options, out io.Writer) (err error) {
	// Whatever can be refused without touching the disk is refused first, all at once.
	files, policyErr := livepolicy.LoadFiles(o.policyPaths)
	if err := errors.Join(o.validate(), policyErr); err != nil {
		return err
	}
	o.applyDefaults()

	dir, unlock, err := datadir.Open(o.dataDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unlock()) }()
	keys := credentials.New(o.upstream, credentials.Options{Dir: dir, PKIDir: o.pkiDir, LocalAddress: o.localAddress(), Demo: o.demo})
	if err := keys.Ensure(time.Now()); err != nil {
		return err
	}

	transport := &o.upstream.Etcd.StorageConfig.Transport
	var embedded *embeddedetcd.Embedded
	if len(transport.ServerList) == 0 {
		embedded, err = embeddedetcd.Start(context.WithoutCancel(ctx), dir, o.etcdQuota.Value())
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

	etcdClient, err := etcdclient.New(*transport)
	if err != nil {
		return err
	}
	defer etcdClient.Close()
	if err := prepareEtcd(ctx, o, etcdClient, embedded != nil); err != nil {
		return err
	}
	go wait.UntilWithContext(ctx, func(context.Context) {
		if err := keys.Ensure(time.Now()); err != nil {
			klog.ErrorS(err, "Cannot renew certificates")
		}
	}, renewEvery)

	a := &assembly{options: o, completed: completed, credentials: keys, embedded: embedded, out: out}
	serve, err := a.build(etcdClient, files)
	if err != nil {
		return err
	}
	return serve(storage.WithCRDCleanup(ctx))
}

func prepareEtcd(ctx context.Context, o *options, client *clientv3.Client, embedded bool) error {
	go etcdclient.ReportSpace(ctx, client)
	if embedded {
		reclaimer := &embeddedetcd.Reclaimer{Client: client}
		// Before anything writes, in case the quota of a full database has just been raised.
		err := reclaimer.Reclaim(context.WithoutCancel(ctx))
		go reclaimer.Run(ctx)
		return err
	}
	trust, err := credentials.TrustOf(o.upstream)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	return etcdclient.Join(ctx, client, o.upstream.Etcd.StorageConfig.Prefix, trust)
}
