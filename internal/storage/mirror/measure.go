package mirror

import (
	"context"
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantplane/tenantplane/internal/request"
)

// The first load reads few of the values that may be dropped, so that a start does not wait for them. etcd does not say how
// large the others are. Each is measured later, by reading it: in the background, or first if a request needs its size.

// unmeasured counts the records whose size is not known. The mirror's lock guards byProject.
type unmeasured struct {
	total     atomic.Int64
	byProject map[string]int
	// turn lets one page be read at a time, since nothing else bounds its memory. Those who wait take turns.
	turn chan struct{}
}

func (u *unmeasured) note(project string, old, next *Record) {
	if next != nil && !next.IsMeasured() {
		if u.byProject == nil {
			u.byProject = map[string]int{}
		}
		u.byProject[project]++
		u.total.Add(1)
	}
	if old != nil && !old.IsMeasured() {
		u.byProject[project]--
		if u.total.Add(-1) == 0 {
			u.byProject = nil
		}
	}
}

// IsMeasured reports whether every size is known, as it then stays. A Subscriber may call it.
func (m *Mirror) IsMeasured() bool { return m.unmeasured.total.Load() == 0 }

// AwaitMeasured waits until the mirror has loaded, and every size is known.
func (m *Mirror) AwaitMeasured(ctx context.Context) error {
	isDone := func(context.Context) (bool, error) { return m.HasSynced() && m.IsMeasured(), nil }
	defer request.StandAside(ctx)()
	return wait.PollUntilContextCancel(ctx, retryEvery/4, true, isDone)
}

// Measure returns once the size of each of a project's records is known.
func (m *Mirror) Measure(ctx context.Context, project string) error {
	for records := m.unmeasuredIn(project); len(records) > 0; records = m.unmeasuredIn(project) {
		if err := m.measure(ctx, records); err != nil {
			return err
		}
	}
	return nil
}

func (m *Mirror) unmeasuredIn(project string) (records []*Record) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.unmeasured.byProject[project] == 0 {
		return nil
	}
	for prefix := range m.collections {
		records = append(records, m.listLocked(Prefix(prefix+project+"/"))...)
	}
	return slices.DeleteFunc(records, (*Record).IsMeasured)
}

// MeasureAll goes on until nothing is left, or ctx ends. Call it once the mirror has loaded.
func (m *Mirror) MeasureAll(ctx context.Context) {
	_ = wait.PollUntilContextCancel(ctx, retryEvery, true, func(ctx context.Context) (bool, error) {
		if !m.IsMeasured() {
			var records []*Record
			for record := range m.All() {
				if !record.IsMeasured() {
					records = append(records, record)
				}
			}
			_ = m.measure(ctx, records) // Run reports an etcd that is away.
		}
		return m.IsMeasured(), nil
	})
}

func (m *Mirror) measure(ctx context.Context, records []*Record) error {
	defer request.StandAside(ctx)()
	for page := range slices.Chunk(records, valuesPerRead) {
		if err := m.await(ctx, m.isFollowing.Load); err != nil {
			return err
		}
		select {
		case m.unmeasured.turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		err := m.measurePage(page)
		<-m.unmeasured.turn
		if err != nil {
			return err
		}
	}
	return nil
}

// measurePage depends on no one request's budget or tenant, since others wait for it.
func (m *Mirror) measurePage(page []*Record) error {
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	revision := m.Revision()
	page = slices.DeleteFunc(page, func(record *Record) bool { return m.Get(record.Key) != record })
	valued, err := m.withValues(ctx, page, revision)
	if err == nil {
		m.learn(page, valued, false)
	}
	return err
}
