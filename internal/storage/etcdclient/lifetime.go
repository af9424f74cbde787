package etcdclient

import (
	"context"
	"net/http"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Lifetime is one tenant's hold on its name. A later tenant of that name has the same keys, and another Lifetime.
// The zero Lifetime never ends.
type Lifetime struct {
	Tenant scope.Scope
	// Key is that of the Project or the Organization, and Revision is that of any of its versions.
	Key      string
	Revision int64
}

// Ended is the answer to a request that has outlived its tenant.
func (l Lifetime) Ended() error {
	return apistatus.Errorf(http.StatusNotFound, "%s has been deleted", l.Tenant)
}

// conditions hold while the key has had the version at l.Revision, and has not been deleted since.
func (l Lifetime) conditions() []clientv3.Cmp {
	return []clientv3.Cmp{
		clientv3.Compare(clientv3.CreateRevision(l.Key), "<", l.Revision+1),
		clientv3.Compare(clientv3.ModRevision(l.Key), ">", l.Revision-1),
	}
}

// check is conditions, given what a read of the key has found.
func (l Lifetime) check(found []*mvccpb.KeyValue) error {
	switch {
	case len(found) == 0, found[0].CreateRevision > l.Revision:
		return l.Ended()
	case found[0].ModRevision < l.Revision:
		return apistatus.Unavailable("etcd has been restored, and this replica has yet to load it again")
	default:
		return nil
	}
}

// WithinLifetimes makes each read and each transaction depend on the lifetime of its context. etcd checks that in the
// same step, so no lag of this replica's can let a request reach a later tenant of the same name. A request gives its turn back meanwhile.
func WithinLifetimes(kv clientv3.KV, lifetimeOf func(context.Context) Lifetime) clientv3.KV {
	return lifetimeKV{KV: kv, lifetimeOf: lifetimeOf}
}

type lifetimeKV struct {
	clientv3.KV
	lifetimeOf func(context.Context) Lifetime
}

func (kv lifetimeKV) Get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	if kv.lifetimeOf(ctx) == (Lifetime{}) {
		defer request.Pause(ctx)()
		return kv.KV.Get(ctx, key, options...)
	}
	response, err := ReadAll(ctx, kv, clientv3.OpGet(key, options...))
	if err != nil {
		return nil, err
	}
	found := (*clientv3.GetResponse)(response.Responses[0].GetResponseRange())
	found.Header = response.Header
	return found, nil
}

// ReadAll sends reads in one transaction. etcd's client repeats a read whose member has gone, but not a transaction, so this does.
func ReadAll(ctx context.Context, kv clientv3.KV, reads ...clientv3.Op) (*clientv3.TxnResponse, error) {
	for {
		response, err := kv.Txn(ctx).Then(reads...).Commit()
		if !IsAway(err) || ctx.Err() != nil {
			return response, err
		}
		time.Sleep(retryReadAfter)
	}
}

const retryReadAfter = 25 * time.Millisecond

func (kv lifetimeKV) Txn(ctx context.Context) clientv3.Txn {
	return &lifetimeTxn{ctx: ctx, txn: kv.KV.Txn(ctx), lifetime: kv.lifetimeOf(ctx)}
}

// lifetimeTxn adds to the caller's transaction, and does not nest it: etcd leaves a nested write out of its quota.
type lifetimeTxn struct {
	ctx             context.Context
	txn             clientv3.Txn
	lifetime        Lifetime
	conditions      []clientv3.Cmp
	then, otherwise []clientv3.Op
}

func (t *lifetimeTxn) If(conditions ...clientv3.Cmp) clientv3.Txn {
	t.conditions = conditions
	return t
}

func (t *lifetimeTxn) Then(ops ...clientv3.Op) clientv3.Txn {
	t.then = ops
	return t
}

// Else takes only reads, since it runs after the lifetime has ended too.
func (t *lifetimeTxn) Else(reads ...clientv3.Op) clientv3.Txn {
	t.otherwise = reads
	return t
}

func (t *lifetimeTxn) Commit() (*clientv3.TxnResponse, error) {
	defer request.Pause(t.ctx)()
	if t.lifetime == (Lifetime{}) {
		return t.txn.If(t.conditions...).Then(t.then...).Else(t.otherwise...).Commit()
	}
	readTenant := clientv3.OpGet(t.lifetime.Key, clientv3.WithKeysOnly())
	response, err := t.txn.If(append(t.lifetime.conditions(), t.conditions...)...).
		Then(t.then...).Else(append([]clientv3.Op{readTenant}, t.otherwise...)...).Commit()
	if err != nil || response.Succeeded {
		return response, err
	}
	if err := t.lifetime.check(response.Responses[0].GetResponseRange().Kvs); err != nil {
		return nil, err
	}
	response.Responses = response.Responses[1:]
	return response, nil
}
