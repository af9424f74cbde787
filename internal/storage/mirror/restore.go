package mirror

import (
	"cmp"
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

// An etcd that is restored from a snapshot gives out the same revisions again, for other writes. Once
// it has passed the mirror's revision, no number shows that. Only what it stores does.

const (
	// A restored etcd is moved on by at most maxBump revisions, which takes a few seconds.
	maxBump = 20_000
	// bumpMargin covers another replica that had seen a little more than this one.
	bumpMargin = 100
)

var errRestored = errors.New("etcd does not have the past that it had, as after a restore")

// witnesses are the keys that changed last. Any restore that matters undoes the very last change.
// There are several, so that a write which happens to be repeated exactly does not hide it.
type witnesses [16]struct {
	key      string
	revision int64
}

func (w *witnesses) consider(key string, revision int64) {
	oldest := 0
	for i := range w {
		if w[i].key == key {
			oldest = i
			break
		}
		if w[i].revision < w[oldest].revision {
			oldest = i
		}
	}
	if revision >= w[oldest].revision {
		w[oldest].key, w[oldest].revision = key, revision
	}
}

// checkSamePast asks etcd what it held at the mirror's revision. Only the goroutine that applies changes may call it.
func (m *Mirror) checkSamePast(ctx context.Context) error {
	if m.Embedded != nil {
		return nil
	}
	then := clientv3.WithRev(m.Revision())
	reads := []clientv3.Op{clientv3.OpGet(string(m.Root), then, clientv3.WithPrefix(), clientv3.WithCountOnly())}
	for _, witness := range m.witnesses {
		reads = append(reads, clientv3.OpGet(cmp.Or(witness.key, string(m.Root)), then))
	}
	past, err := m.client.Txn(ctx).Then(reads...).Commit()
	switch {
	case errors.Is(err, rpctypes.ErrFutureRev):
		return errRestored
	case err != nil:
		return err
	case past.Responses[0].GetResponseRange().Count != int64(m.records.Len()):
		return errRestored
	}
	for i, read := range past.Responses[1:] {
		found, record := read.GetResponseRange().Kvs, m.Get(string(reads[i+1].KeyBytes()))
		if (record != nil) != (len(found) > 0) || record != nil && !record.matches(found[0]) {
			return errRestored
		}
	}
	return nil
}

// loadAgain is load, for an etcd that may have been replaced since the last one.
func (m *Mirror) loadAgain(ctx context.Context) error {
	if m.HasSynced() {
		ctx, cancel := context.WithTimeout(ctx, etcdclient.PageTimeout)
		defer cancel()
		if m.CheckStore != nil {
			if err := m.CheckStore(ctx); err != nil {
				return err
			}
		}
		m.passKnownRevisions(ctx)
	}
	return m.load(ctx)
}

// passKnownRevisions moves a restored etcd past the revisions that clients hold, so that a watch from one gets 410.
// If etcd is too far behind for that, such a watch is from the future, and gets 410 too.
func (m *Mirror) passKnownRevisions(ctx context.Context) {
	store := etcdclient.Store{Client: m.client, Root: string(m.Root)}
	for ctx.Err() == nil {
		now, err := store.Revision(ctx)
		behind := m.Revision() + bumpMargin - now
		if err != nil || behind <= 0 || behind > maxBump {
			return // The load reports an error.
		}
		// Members that are still starting may drop a write. A full database must still be loaded.
		if err := store.UseUpRevisions(ctx, behind, "tenantplane/restored", ""); !etcdclient.IsAway(err) {
			return
		}
	}
}
