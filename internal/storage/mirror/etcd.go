package mirror

import (
	"cmp"
	"context"
	"iter"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	etcdmetrics "k8s.io/apiserver/pkg/storage/etcd3/metrics"

	"github.com/tenantplane/tenantplane/internal/request"
)

// What the mirror cannot answer is read from etcd, in the same form.

// Snapshot is a span's records at one revision.
type Snapshot struct {
	Revision int64
	// Count is how many records there are.
	Count   int64
	Records iter.Seq2[*Record, error]
	// InMemory is all of Records as the mirror has them, unless their keys come from etcd too.
	InMemory []*Record
}

// Query is a read from etcd.
type Query struct {
	Span Span
	// From, if set, is the key to start at.
	From string
	// Revision is zero for the latest.
	Revision int64
	// Wanted, if set, is how many records the caller expects to use.
	Wanted int64
}

// ReadEtcd reads the first page at once, and each later one when the snapshot's records reach it.
func (m *Mirror) ReadEtcd(ctx context.Context, q Query) (Snapshot, error) {
	resource := m.Root.Parse(q.Span.Key).Resource
	var held int64
	release := func() {
		request.Budget(ctx).Release(held)
		held = 0
	}
	read := func(from string, wanted int64) (*clientv3.GetResponse, error) {
		release()
		limit, bytes := m.sizePage(q, from, wanted)
		if err := request.Hold(ctx, bytes); err != nil {
			return nil, err
		}
		held = bytes
		start, operation := time.Now(), "get"
		options := []clientv3.OpOption{clientv3.WithRev(q.Revision)}
		if q.Span.IsPrefix {
			operation, options = "list", append(options, clientv3.WithRange(q.Span.end()), clientv3.WithLimit(limit))
		}
		page, err := m.client.Get(ctx, from, options...)
		etcdmetrics.RecordEtcdRequest(operation, resource, err, start)
		return page, err
	}
	page, err := read(cmp.Or(q.From, q.Span.Key), min(cmp.Or(q.Wanted, valuesPage), valuesPage))
	if err != nil {
		return Snapshot{}, err
	}
	q.Revision = cmp.Or(q.Revision, page.Header.Revision)
	return Snapshot{Revision: q.Revision, Count: page.Count, Records: func(yield func(*Record, error) bool) {
		defer release()
		for err == nil {
			for _, kv := range page.Kvs {
				if !yield(newRecord(kv), nil) {
					return
				}
			}
			if !page.More {
				return
			}
			page, err = read(keyAfter(string(page.Kvs[len(page.Kvs)-1].Key)), valuesPage)
		}
		yield(nil, err)
	}}, nil
}

// sizePage returns how many keys to read so that a page is about pageBytes at most, and what that page will take.
func (m *Mirror) sizePage(q Query, from string, wanted int64) (limit, bytes int64) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	m.records.AscendGreaterOrEqual(&Record{Key: from}, func(record *Record) bool {
		if !q.Span.contains(record.Key) {
			return false
		}
		limit, bytes = limit+1, bytes+record.likelySize()
		return limit < wanted && bytes < pageBytes
	})
	if bytes < pageBytes {
		limit = wanted
	}
	at := m.Root.Parse(from)
	if l := m.history.logs[logName(at, organizationOfNamespace(at))]; q.Revision != 0 && q.Span.IsPrefix && l != nil {
		// An earlier revision may have large values that the mirror no longer has.
		if largest := l.largest[m.collections[at.Collection]]; largest > 0 {
			limit = min(limit, 1+pageBytes/largest)
			bytes = max(bytes, limit*largest)
		}
	}
	return limit, bytes
}

// GetFromEtcd returns the record under a key, or nil, at a revision or, given zero, now.
// It also returns the revision that it read at.
func (m *Mirror) GetFromEtcd(ctx context.Context, key string, revision int64) (*Record, int64, error) {
	snapshot, err := m.ReadEtcd(ctx, Query{Span: Span{Key: key}, Revision: revision})
	if err != nil {
		return nil, 0, err
	}
	for record, err := range snapshot.Records {
		return record, snapshot.Revision, err
	}
	return nil, snapshot.Revision, nil
}
