package server

import (
	"context"
	"errors"
	"io"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/credentials"
	"github.com/tenantplane/tenantplane/internal/datadir/embeddedetcd"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/livepolicy"
	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

// joinTimeout bounds one attempt to reach an outside etcd.
const joinTimeout = 10 * time.Second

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

	a := &assembly{options: o, completed: completed, credentials: keys, out: out, etcd: etcdClient, embedded: embedded}
	if embedded != nil {
		a.reclaimer = &embeddedetcd.Reclaimer{Client: etcdClient}
		// Before anything writes, in case the quota of a full database has just been raised.
		err = a.reclaimer.Reclaim(context.WithoutCancel(ctx))
	} else {
		err = joinEtcd(ctx, o, etcdClient)
	}
	if err != nil || ctx.Err() != nil {
		return err
	}
	if err := a.build(files); err != nil {
		return err
	}
	return a.serve(storage.WithCRDCleanup(ctx))
}

// joinEtcd waits for an outside etcd until ctx ends. It comes before the listener opens,
// because a replica that has the wrong keys must write nothing.
func joinEtcd(ctx context.Context, o *options, client *clientv3.Client) error {
	trust, err := credentials.TrustOf(o.upstream)
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		attempt, cancel := context.WithTimeout(ctx, joinTimeout)
		err := etcdclient.Join(attempt, client, o.upstream.Etcd.StorageConfig.Prefix, trust)
		cancel()
		if !etcdclient.IsAway(err) {
			return err
		}
		klog.InfoS("Still starting", "part", "etcd", "reason", err)
	}
	return nil
}
