package etcdclient

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tenantplane/tenantplane/internal/request"
)

// Pausing gives a request's turn back while it waits for etcd.
func Pausing(kv clientv3.KV) clientv3.KV { return pausingKV{KV: kv} }

type pausingKV struct{ clientv3.KV }

func (p pausingKV) Get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	defer request.Pause(ctx)()
	return p.KV.Get(ctx, key, options...)
}

func (p pausingKV) Txn(ctx context.Context) clientv3.Txn {
	return pausingTxn{ctx: ctx, txn: p.KV.Txn(ctx)}
}

type pausingTxn struct {
	ctx context.Context
	txn clientv3.Txn
}

func (p pausingTxn) If(conditions ...clientv3.Cmp) clientv3.Txn {
	return pausingTxn{ctx: p.ctx, txn: p.txn.If(conditions...)}
}

func (p pausingTxn) Then(ops ...clientv3.Op) clientv3.Txn {
	return pausingTxn{ctx: p.ctx, txn: p.txn.Then(ops...)}
}

func (p pausingTxn) Else(ops ...clientv3.Op) clientv3.Txn {
	return pausingTxn{ctx: p.ctx, txn: p.txn.Else(ops...)}
}

func (p pausingTxn) Commit() (*clientv3.TxnResponse, error) {
	defer request.Pause(p.ctx)()
	return p.txn.Commit()
}
