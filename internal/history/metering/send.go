package metering

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/request"
)

const (
	// sendEvery is what a kill can lose.
	sendEvery = 10 * time.Second
	// batchSize keeps a transaction short.
	batchSize = 1000
	// catchUpPause keeps a tenant who asks for reports in a loop from keeping the database busy.
	catchUpPause = 100 * time.Millisecond
)

// outbox holds readings that take no more counts.
type outbox struct {
	catchingUp singleflight.Group
	// sending is held for the rest.
	sending sync.Mutex
	waiting []*reading
	// batch has no readings once the database has confirmed it.
	batch database.Batch
}

// Run is for every replica.
func (m *Meter) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		_ = m.Send(ctx) // It is tried again, and the recorder reports a database that is away.
	}, sendEvery)
}

// Send returns once the database has all that this replica had counted at the call.
func (m *Meter) Send(ctx context.Context) error {
	if !m.HasRoom() {
		return database.ErrAway
	}
	o := &m.outbox
	o.sending.Lock()
	defer o.sending.Unlock()
	if err := m.sendWaiting(ctx); err != nil {
		return err
	}
	m.mu.Lock()
	o.waiting, m.counts = slices.Collect(maps.Values(m.counts)), nil
	m.mu.Unlock()
	return m.sendWaiting(ctx)
}

func (m *Meter) sendWaiting(ctx context.Context) error {
	o := &m.outbox
	for len(o.batch.Readings) > 0 || len(o.waiting) > 0 {
		if len(o.batch.Readings) == 0 {
			next := o.waiting[:min(len(o.waiting), batchSize)]
			news, err := m.newsIn(ctx, next)
			if err != nil {
				return err
			}
			o.waiting = o.waiting[len(next):]
			o.batch = database.Batch{Process: cmp.Or(o.batch.Process, string(uuid.NewUUID())), Number: o.batch.Number + 1, Readings: news}
			continue
		}
		if err := m.DB.AddBatch(ctx, o.batch); err != nil {
			return err
		}
		o.batch.Readings = nil
	}
	o.waiting = nil
	return nil
}

// newsIn leaves out what would only repeat a project's last row, so that an idle project gets none.
func (m *Meter) newsIn(ctx context.Context, readings []*reading) (news []*database.Reading, _ error) {
	for _, r := range readings {
		if r.isRough {
			if err := m.Source.Mirror.Measure(ctx, r.Project.Name); err != nil {
				return nil, err
			}
			m.look(r)
		}
		if !r.isEventful {
			last, err := m.DB.LastMetered(ctx, r.Project.UID)
			if err != nil {
				return nil, err
			}
			if last != nil && last.Plan == r.Plan && last.LastStored == r.LastStored {
				continue
			}
		}
		news = append(news, &r.Reading)
	}
	return news, nil
}

// catchUp lets a report show this replica's latest counts. Reports share one sending, and wait for it only briefly, since it is mostly others' work.
func (m *Meter) catchUp(ctx context.Context) {
	defer request.StandAside(ctx)()
	sent := m.outbox.catchingUp.DoChan("", func() (any, error) {
		time.Sleep(catchUpPause)
		return nil, m.Send(context.Background())
	})
	select {
	case <-sent: // The report's own query meets any failure.
	case <-time.After(time.Second):
	case <-ctx.Done():
	}
}
