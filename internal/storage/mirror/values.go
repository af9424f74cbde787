package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// valuesPerRead is within what etcd allows in a transaction by default.
	valuesPerRead = 100
	readTimeout   = 10 * time.Second
)

// SnapshotOf presents records that were current at a revision, each with its value. It reads those that they lack a page at a
// time, on the budget of ctx. The mirror keeps those of the project that ctx is in, so a list over all projects pushes nobody out.
func (m *Mirror) SnapshotOf(ctx context.Context, records []*Record, revision int64) Snapshot {
	return Snapshot{Revision: revision, Count: int64(len(records)), InMemory: records, Records: func(yield func(*Record, error) bool) {
		for rest, goesOn := records, true; goesOn && len(rest) > 0; {
			if rest[0].IsHeld() {
				goesOn, rest = yield(rest[0], nil), rest[1:]
				continue
			}
			page, bytes := firstPage(rest)
			goesOn, rest = m.yieldPage(ctx, page, bytes, revision, yield), rest[len(page):]
		}
	}}
}

// firstPage returns as many records as one read can give values to, and the size of those.
func firstPage(records []*Record) (page []*Record, bytes int64) {
	page = records[:min(len(records), valuesPerRead)]
	for i, record := range page {
		if bytes >= pageBytes {
			return page[:i], bytes
		}
		if !record.IsHeld() {
			bytes += record.likelySize()
		}
	}
	return page, bytes
}

func (m *Mirror) yieldPage(ctx context.Context, page []*Record, bytes, revision int64, yield func(*Record, error) bool) (goesOn bool) {
	if err := request.Hold(ctx, bytes); err != nil {
		yield(nil, err)
		return false
	}
	defer request.Budget(ctx).Release(bytes)
	valued, err := m.withValues(ctx, page, revision)
	if err != nil {
		yield(nil, err)
		return false
	}
	if in, _ := scope.From(ctx); in.IsProject() {
		m.learn(page, valued, true)
	}
	return !slices.ContainsFunc(valued, func(record *Record) bool { return !yield(record, nil) })
}

// WithValue returns a record that holds its value: the same one or, from etcd, its equal.
// The record must have been current at the revision, which etcd may keep for longer than the record's own.
func (m *Mirror) WithValue(ctx context.Context, record *Record, revision int64) (*Record, error) {
	if record.IsHeld() {
		return record, nil
	}
	defer request.Pause(ctx)()
	type fromEtcd struct{}
	return Share(record, fromEtcd{}, func() (*Record, error) {
		// Others may be waiting for this read, so it depends on no one request's budget or tenant.
		ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
		defer cancel()
		valued, err := m.withValues(ctx, []*Record{record}, revision)
		if err != nil {
			return nil, err
		}
		return valued[0], nil
	})
}

// withValues is WithValue for a page.
func (m *Mirror) withValues(ctx context.Context, page []*Record, revision int64) ([]*Record, error) {
	valued, reads := m.planReads(page, revision)
	if len(reads) == 0 {
		return valued, nil
	}
	response, err := etcdclient.ReadAll(ctx, m.client, reads...)
	if errors.Is(err, rpctypes.ErrCompacted) {
		return nil, fmt.Errorf("%w: %d", ErrExpired, revision)
	}
	if err != nil {
		return nil, err
	}
	answers := response.Responses
	for i, record := range valued {
		if record.IsHeld() {
			continue
		}
		found := answers[0].GetResponseRange().Kvs
		if len(found) == 0 || !record.matches(found[0]) {
			return nil, fmt.Errorf("%w: %d", ErrExpired, revision) // etcd has been restored.
		}
		valued[i], answers = newRecord(found[0]), answers[1:]
	}
	return valued, nil
}

// planReads returns a copy of a page with the values that the mirror has gained since, and a read for each of the rest.
func (m *Mirror) planReads(page []*Record, revision int64) (valued []*Record, reads []clientv3.Op) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	valued = slices.Clone(page)
	for i, record := range page {
		switch now := m.getLocked(record.Key); {
		case record.IsHeld():
		case !record.isVersion(now):
			reads = append(reads, clientv3.OpGet(record.Key, clientv3.WithRev(max(revision, record.Revision))))
		case now.IsHeld():
			valued[i] = now
		default:
			// It has not changed, so it can be read however long ago the caller's revision was compacted.
			reads = append(reads, clientv3.OpGet(record.Key, clientv3.WithRev(m.Revision())))
		}
	}
	return valued, reads
}

// learn gives sizes to those of a page's records that are still the mirror's, and values too if their project is in use.
func (m *Mirror) learn(page, valued []*Record, isInUse bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// Between two watches, etcd may be another than the records came from, and a load may be comparing them.
	if !m.isFollowing.Load() {
		return
	}
	for i, bare := range page {
		at, next := m.Root.Parse(bare.Key), valued[i]
		isWanted := isInUse && m.collectionLocked(at).held
		if bare.IsHeld() || m.getLocked(bare.Key) != bare || !isWanted && bare.IsMeasured() {
			continue
		}
		if !isWanted {
			next = m.withoutValue(next)
		}
		// This comes first, since IsMeasured takes no lock.
		if !bare.IsMeasured() && m.OnMeasured != nil {
			m.OnMeasured(at, next.Size)
		}
		m.swapLocked(at, bare, next)
		m.makeRoomLocked(at.Segment)
	}
}
